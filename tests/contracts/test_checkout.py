import shutil
import subprocess
import sys
import sysconfig
import zipfile

from tests.cases import ROOT, python


def test_editable_install_works_where_git_writes_a_link_as_a_text_file(tmp_path):
    source, site = tmp_path.resolve() / "source", tmp_path / "site"
    for name in ("neuroenvs", "agents"):
        shutil.copytree(
            ROOT / name, source / name, ignore=shutil.ignore_patterns("agents", "*.pyc")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    (source / "neuroenvs" / "agents").write_text("../agents")
    python("from setuptools import build_meta; build_meta.build_editable('..')", cwd=source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    code = (
        f"import site, sys; site.addsitedir({str(site)!r}); "
        f"sys.path.append({sysconfig.get_path('purelib')!r}); "
        "import neuroenvs.agents; print(neuroenvs.agents.__file__)"
    )
    # -S hides the installed package, whose own link would answer the import.
    found = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=source, text=True)
    assert found.strip() == str(source / "agents" / "__init__.py")
