"""Times the real server beside its peers: `python -m bench --help`."""
