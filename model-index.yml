# Written by `make model-index`.
Import:
- configs/metafile.yml
- configs/comparisons/metafile.yml
