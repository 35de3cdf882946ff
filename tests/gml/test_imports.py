"""The modules that importing gml_jax loads."""

import subprocess
import sys

import gml_jax


def list_loaded_modules(statement):
    script = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_package_imports_no_text_or_file_library():
    forbidden = {"saecon_jax", "flax", "spacy", "transformers", "polars"}
    assert list_loaded_modules("from gml_jax import *") & forbidden == set()


def test_settings_import_no_array_library():
    modules = list_loaded_modules("import gml_jax.settings; gml_jax.Settings(); gml_jax.GraphError")
    assert modules & {"jax", "numpy", "scipy"} == set()


def test_dir_lists_lazy_names():
    assert set(gml_jax.__all__) <= set(dir(gml_jax))


def test_unknown_name_is_not_an_attribute():
    assert not hasattr(gml_jax, "undefined")
