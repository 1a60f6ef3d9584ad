"""Every patch of BasicSR. Its loop, registries and file formats stay as they are.

- `pipeline`: the set-up around the loop, replaced while our launcher runs.
- `datasets`: how BasicSR's own data sets find and read their files.
- `models`: mixes `steps`, `checkpoints`, `validation` and `best` into any model. MTSNetModel has them under any
  launcher.
"""
