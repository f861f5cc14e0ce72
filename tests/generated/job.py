"""The quick start's job through openapi-python-client's package: job.py URL RECORD SPECS."""

import json
import sys
from pathlib import Path

from generated import Client, models
from generated.api.datasets import upload_dataset
from generated.api.jobs import get_job, get_matlab_file, get_result, list_jobs, submit_job
from generated.types import File

url, record, specs = sys.argv[1:]
client = Client(url, raise_on_unexpected_status=True, httpx_args={"trust_env": False})
with Path(record).open("rb") as file:
    form = models.UploadDatasetFilesBody(File(file, "heater.csv"))
    dataset = upload_dataset.sync(client=client, body=form)
spec = models.JobSpec(
    data=models.DataSpec(dataset.id, inputs=["heater"], outputs=["temp"]),
    model=models.PolynomialSpec(type_=models.PolynomialSpecType.OE, nb=1, nf=1, nk=3),
    method=models.PeSpec(type_="pe"),
)
job = submit_job.sync(client=client, body=spec)
while isinstance(result := get_result.sync(job.id, client=client, wait=4), models.Job):
    pass
spec.data.outputs = ["absent"]
seen = {
    "gain": result.derived["gain[temp,heater]"].value,
    "verdict": result.verdict.level,
    "model": get_job.sync(job.id, client=client).spec.model.to_dict(),
    "listed": job.id in [item.id for item in list_jobs.sync(client=client).items],
    "refused": submit_job.sync(client=client, body=spec).field,
    "matlab": get_matlab_file.sync(job.id, client=client).payload.read(6).decode(),
    "specs": [models.JobSpec.from_dict(spec).to_dict() for spec in json.loads(specs)],
}
print(json.dumps(seen))
