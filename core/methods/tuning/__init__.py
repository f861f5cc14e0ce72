"""A PI or PID controller that meets its requirements with a stated probability."""
