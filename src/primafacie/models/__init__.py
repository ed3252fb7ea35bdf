"""The only package that imports model libraries. The modules that planning uses import none at load time."""
