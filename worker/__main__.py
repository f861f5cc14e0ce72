from app import processes
from worker.main import main

with processes.starting():
    main()
