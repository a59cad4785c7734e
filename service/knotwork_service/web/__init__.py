"""What all routes share. A request passes the `gate`, is read by `calls`, and is answered by `replies`."""
