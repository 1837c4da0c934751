"""Making a mesh with roles, and setting a machine or an account up from an invitation."""
