"""A client of the sysid service.

>>> result = Client().fit("rig.csv", inputs="heater", outputs="temp")
>>> plant = result.to_control()
"""

from sysid_client.client import Client
from sysid_client.datasets import Column, Dataset, Message
from sysid_client.errors import JobFailed, ServiceError, SysidError, Unreachable
from sysid_client.jobs import Job
from sysid_client.results import Result, Score, Summary, Verdict

__all__ = [
    "Client",
    "Column",
    "Dataset",
    "Job",
    "JobFailed",
    "Message",
    "Result",
    "Score",
    "ServiceError",
    "Summary",
    "SysidError",
    "Unreachable",
    "Verdict",
]
