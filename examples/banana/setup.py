from Cython.Build import cythonize
from setuptools import Extension, setup

import sgmc

extension = Extension(
    "banana",
    ["banana.pyx", "density.c"],
    include_dirs=[sgmc.get_include()],
    depends=["density.h"],
)
setup(ext_modules=cythonize([extension], build_dir="build", language_level=3), py_modules=[])
