"""One address for a fleet of servers. HAProxy and OpenSSH carry the traffic, and this package steers them."""
