"""What a member gets ready before it starts a program: the bundle of its `files`, and its `setup`."""
