"""Reading a file into named columns of numbers. `read` is the one entry point."""

from app.tables.record import Admit, Options, Record
from app.tables.text import read

__all__ = ["Admit", "Options", "Record", "read"]
