"""The catalog, its downloads from a loopback mirror, and `bench`."""

import csv
import hashlib
import io
import json
import shutil
import tarfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from support.data import CLASS_NAMES, make_fit_flags, make_fit_options, write_domain

import promm_cli
from promm_cli import PrommError
from promm_cli.api import fingerprints
from promm_cli.api.studies import STUDIES, list_study_variants
from promm_cli.api.training_options import resolve_recipe
from promm_cli.datasets.benchmarks.catalog import Archive, load_catalog
from promm_cli.datasets.benchmarks.domains import locate_domains, recognize_benchmark
from promm_cli.datasets.benchmarks.download import extract_domain
from promm_cli.utils.files import get_bundled_directory, write_atomically


class Mirror(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        name, start = self.path.rpartition("/")[2], int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((name, start))
        content = self.server.files[name][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: self.server.truncate_at.pop(name, None)])


@pytest.fixture
def mirror(start_http_server, monkeypatch):
    """A small DomainNet, whose lists leave out a class and an image of each other class."""
    server = start_http_server(Mirror)
    server.files, server.requests, server.truncate_at = {}, [], {}
    for seed, domain in enumerate(("real", "sketch")):
        write_domain(f"upstream/{domain}", 8, seed, classes=(*CLASS_NAMES, "sun"))
        server.files[f"{domain}.zip"] = Path(shutil.make_archive(domain, "zip", "upstream", domain)).read_bytes()
    lists = {
        "labeled_source_images_real": range(7),
        "labeled_target_images_sketch_3": range(3),
        "unlabeled_target_images_sketch_3": range(3, 7),
    }
    for name, image_indices in lists.items():
        domain = name.split("_")[3]
        lines = [
            f"{domain}/{label}/{label}{n:02}.png {index}\n"
            for index, label in enumerate(CLASS_NAMES)
            for n in image_indices
        ]
        server.files[f"{name}.txt"] = "".join(lines).encode()
    md5 = {name: hashlib.md5(content).hexdigest() for name, content in server.files.items()}
    changes = {
        "archives": {
            d: Archive(url=f"http://host.invalid/{d}.zip", bytes=10**9, md5=md5[f"{d}.zip"]) for d in ("real", "sketch")
        },
        "lists": md5,
        "markers": {domain: ["sky/sky06.png"] for domain in ("real", "sketch")},
    }
    monkeypatch.setitem(load_catalog(), "domainnet", load_catalog()["domainnet"].model_copy(update=changes))
    monkeypatch.setenv("PROMM_MIRROR", server.url)
    monkeypatch.setenv("PROMM_CACHE", "cache")
    return server


FIT_COMMAND = ["fit", "--src", "real", "--tgt", "sketch", "--shots", 3, "--json", *make_fit_flags()]
OFFICIAL_COUNTS = {"source": 21, "labeled": 9, "unlabeled": 12, "skipped": 0}


def test_domainnet_is_downloaded_only_with_flag_and_resumes(cli, mirror):
    refused = cli(*FIT_COMMAND)
    assert refused.status == 1 and not mirror.requests
    assert all(text in refused.err for text in ("DomainNet-126", "2.0 GB", "non-commercial", "--download"))
    mirror.truncate_at["real.zip"] = 5000
    assert "Repeat the command" in cli(*FIT_COMMAND, "--download").err
    result = json.loads(cli(*FIT_COMMAND, "--download").out)
    assert ("real.zip", 5000) in mirror.requests
    assert (result["counts"], result["classes"]) == (OFFICIAL_COUNTS, list(CLASS_NAMES))
    mirror.requests.clear()
    assert cli(*FIT_COMMAND).status == 0 and not mirror.requests


def test_download_with_wrong_checksum_is_rejected(cli, mirror):
    mirror.files["real.zip"] += b"!"
    assert "checksum" in cli(*FIT_COMMAND, "--download").err
    assert not list(Path("cache").rglob("real*"))


def test_local_copy_is_recognized_by_marker_files(cli, mirror):
    assert json.loads(cli(*FIT_COMMAND, "--root", "upstream").out)["counts"] == OFFICIAL_COUNTS
    assert len(json.loads(cli(*FIT_COMMAND, "--root", "upstream", "--dataset", "none").out)["classes"]) == 4
    Path("upstream/real/sky/sky06.png").unlink()
    assert len(json.loads(cli(*FIT_COMMAND, "--root", "upstream").out)["classes"]) == 4


def test_unavailable_official_split_is_an_error(cli, mirror, monkeypatch):
    monkeypatch.setenv("PROMM_MIRROR", "http://127.0.0.1:1")
    result = cli(*FIT_COMMAND, "--root", "upstream")
    assert result.status == 1 and "--dataset none" in result.err and not Path("runs").exists()


def test_users_archive_is_extracted_and_kept(mirror):
    domains = locate_domains(load_catalog()["domainnet"], ["real"], root=".", may_download=True)
    assert (domains[0].directory / "sky").is_dir() and Path("real.zip").exists() and not mirror.requests


@pytest.mark.parametrize("name", ["Real", "Real World", "Real_World", "RealWorld"])
def test_office_home_real_world_is_recognized_under_each_name(name):
    benchmark = load_catalog()["office-home"]
    for marker in benchmark.markers["Real"]:
        write_atomically(Path("home", name, marker), "")
    assert recognize_benchmark([name], "home") == benchmark
    assert locate_domains(benchmark, ["Real"], "home", may_download=False)[0].directory == Path("home", name)


def test_benchmark_without_url_gives_instructions(cli):
    assert "authors' page" in cli("fit", "--src", "Art", "--tgt", "Clipart", "--shots", 1).err


def test_archive_cannot_write_outside_its_directory():
    Path("in").mkdir()
    with tarfile.open("bad.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../../escaped"), io.BytesIO())
    with pytest.raises(PrommError, match="outside the archive"):
        extract_domain(Path("bad.tar"), Path("in/train"))
    assert not Path("escaped").exists() and not any(Path("in").iterdir())


def test_bench_shows_published_figures_and_reuses_runs(cli, mirror):
    command = [
        "bench",
        "domainnet",
        "--root",
        "upstream",
        "--task",
        "real:sketch",
        "--seeds",
        2,
        *make_fit_flags(steps=5),
    ]
    first = cli(*command, "--method", "source")
    assert "±" in first.out and "(50.1)" in first.out
    second = cli(*command, "--method", "source", "--method", "cdan+e")
    assert "source, seed" not in second.err and "cdan+e, seed 1" in second.err
    with Path("runs/bench/domainnet/results.csv").open() as file:
        assert [(row["variant"], row["published"]) for row in csv.DictReader(file)] == [
            ("source", "0.501"),
            ("cdan+e", ""),
        ]
    assert "no finished run" in cli("predict", "upstream").err


def test_bench_trains_again_after_data_or_code_changes(mirror, monkeypatch):
    def count_runs(root):
        result = promm_cli.bench("domainnet", tasks=["real:sketch"], root=root, **make_fit_options(steps=2))
        return len(list(result.folder.rglob("manifest.json")))

    package = Path(shutil.copytree(fingerprints.PACKAGE_DIRECTORY, "package", ignore=lambda *_: ["__pycache__"]))
    monkeypatch.setattr(fingerprints, "PACKAGE_DIRECTORY", package)
    assert count_runs("upstream") == count_runs(shutil.copytree("upstream", "copy")) == 1
    shutil.copy("upstream/sketch/sun/sun00.png", "upstream/sketch/sky/sky04.png")
    assert count_runs("upstream") == 2
    (package / "training/loop.py").write_text("changed")
    assert count_runs("upstream") == 3


def test_bench_keeps_users_file_with_name_of_its_table(mirror):
    write_atomically(Path("mine/results.csv"), "user")
    with pytest.raises(PrommError, match="was not written by"):
        promm_cli.bench("domainnet", root="upstream", out="mine", overwrite=True)
    assert Path("mine/results.csv").read_text() == "user"


def test_study_trains_each_variant(mirror):
    result = promm_cli.bench(
        "domainnet", study="leave-one-out", tasks=["real:sketch"], root="upstream", **make_fit_options(steps=5)
    )
    assert len({file.read_bytes() for file in result.folder.rglob("model.safetensors")}) == 4


def test_recipes_studies_and_catalog_are_consistent():
    recipes = [
        resolve_recipe({"recipe": file.stem}, "fast").name for file in get_bundled_directory("recipes").iterdir()
    ]
    for study in STUDIES:
        variants = list_study_variants(study, ["promm"], 3)
        assert len({f"{resolve_recipe({'settings': v.settings}, 'paper')} {v.shots}" for v in variants}) == len(
            variants
        )
    for benchmark in load_catalog().values():
        assert {benchmark.recipe, benchmark.unsupervised_recipe} <= set(recipes)
        assert {len(row) for table in benchmark.published.values() for row in table.values()} == {len(benchmark.tasks)}
