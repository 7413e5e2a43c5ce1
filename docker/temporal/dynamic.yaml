# Temporal's dynamic configuration. The server needs the file, and fleetwarden needs nothing in it.
{}
