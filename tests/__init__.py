# gpuhunt installs a package named `tests`, which would hide this one if it were only a folder.
