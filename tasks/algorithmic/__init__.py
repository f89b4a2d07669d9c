"""The NTM paper's tasks and MQAR, one to a file."""
