"""The etcd and embedded stores, behind one interface."""
