"""`meshctl web`: a page that shows the mesh.

`board` follows the mesh for all viewers, and `history` keeps the load. `views` turns those into what a viewer asked
for, in its final words, so that the scripts in `static` only lay it out. `app` has the routes, and every request
passes `guard` first. Only `app`, `guard` and `server` need the extra `web`.
"""
