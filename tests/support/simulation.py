"""Research code as it is: NumPy, threads, and no checkpoint.

It dawdles until the file that it is given exists, which lets a test keep it running for as long as it needs.
"""

import hashlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

steps, hurry = int(sys.argv[1]), sys.argv[2]
random = np.random.default_rng(7)
fields = [random.random((200, 200)) for _ in range(3)]


def relax(field, noise):
    return np.tanh(field @ field.T / len(field) + np.roll(field, 1, 0) * noise)


print("began", flush=True)
with ThreadPoolExecutor(3) as pool, open("trace", "w", buffering=1) as trace:
    for step in range(steps):
        fields = list(pool.map(relax, fields, random.random(3)))
        print(step, fields[0].sum(), file=trace)
        if not os.path.exists(hurry):
            time.sleep(0.5)
print("result", hashlib.sha256(np.array(fields).tobytes()).hexdigest())
