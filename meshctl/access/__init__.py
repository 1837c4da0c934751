"""What a mesh with roles rests on: certificates, etcd's users and servers, and the files of an invitation.

`client/granting.py` has the admin's commands, and `cli/joining/` sets a machine up.
"""
