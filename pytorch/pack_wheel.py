"""Packs a wheel from a build that has the option `pytorch`: pack_wheel.py BUILD PYTHON DESTINATION. Prints its path."""

import base64
import hashlib
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The C and C++ runtimes, and what `import torch` has loaded.
PROVIDED = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c10|torch_cpu|torch_python))\.so.*")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def carry_libraries(binary: Path, licences: Path) -> None:
    """Copies the other libraries that `binary` needs beside it, under names that clash with no other copy's."""
    found = dict(re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", binary)))
    for name in output_of("patchelf", "--print-needed", binary).split():
        if PROVIDED.fullmatch(name):
            continue
        copy = binary.with_name(name.replace(".so", "-tutti.so", 1))
        if not copy.exists():
            shutil.copyfile(found[name], copy)
            output_of("patchelf", "--set-soname", copy.name, copy)
            carry_libraries(copy, licences)
            carry_licence(Path(found[name]).resolve(), licences)
        output_of("patchelf", "--replace-needed", name, copy.name, binary)
    output_of("patchelf", "--set-rpath", "$ORIGIN", binary)


def carry_licence(library: Path, licences: Path) -> None:
    """Only Debian's packages say where their licences are."""
    if not shutil.which("dpkg-query"):
        return
    owners = subprocess.run(
        ["dpkg-query", "--search", f"*/{library.name}"], capture_output=True, text=True, check=False
    )
    if package := owners.stdout.partition(":")[0]:
        for text in Path("/usr/share/doc", package).glob("copyright"):
            shutil.copyfile(text, licences / package)


def write_metadata(info: Path, version: str, tag: str, torch: str) -> None:
    (info / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: tutti-torch\n"
        f"Version: {version}\n"
        f"Summary: Tutti as a backend of torch.distributed, built for PyTorch {torch}\n"
        "License: Apache-2.0\n"
    )
    (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nGenerator: tutti\nRoot-Is-Purelib: false\nTag: {tag}\n")
    (info / "entry_points.txt").write_text(
        "[torch.backends]\ntutti = tutti_torch:register\n\n[console_scripts]\ntutti = tutti_torch.__main__:main\n"
    )


def write_archive(root: Path, info: Path, path: Path) -> None:
    record = (info / "RECORD").relative_to(root)
    lines = []
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(filter(Path.is_file, root.rglob("*")), key=lambda file: (info in file.parents, file)):
            digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest()).rstrip(b"=").decode()
            lines.append(f"{file.relative_to(root)},sha256={digest},{file.stat().st_size}\n")
            archive.write(file, file.relative_to(root))
        archive.writestr(str(record), "".join(lines) + f"{record},,\n")


def pack(build: Path, python: str, destination: Path) -> Path:
    built_for = json.loads(output_of(python, HERE / "torch_build.py", "describe"))
    torch = built_for["torch"].partition("+")[0]
    # A wheel that required this PyTorch would have pip replace the user's. So its version only names it.
    version = json.loads((build / "meson-info/intro-projectinfo.json").read_text())["version"] + f"+torch{torch}"
    glibc = platform.libc_ver()[1].replace(".", "_")
    tag = f"{built_for['python']}-{built_for['abi']}-manylinux_{glibc}_{platform.machine()}"
    destination.mkdir(parents=True, exist_ok=True)
    path = destination / f"tutti_torch-{version}-{tag}.whl"
    with tempfile.TemporaryDirectory() as folder:
        package, info = Path(folder, "tutti_torch"), Path(folder, f"tutti_torch-{version}.dist-info")
        licences = info / "licenses"
        shutil.copytree(HERE / "tutti_torch", package, ignore=shutil.ignore_patterns("__pycache__"))
        (package / "built_for.json").write_text(json.dumps(built_for) + "\n")
        licences.mkdir(parents=True)
        shutil.copy(HERE.parent / "LICENSE", licences)
        for binary in (build / "pytorch/libtutti_torch.so", build / "src/cli/tutti"):
            output_of("strip", "--strip-unneeded", "-o", package / binary.name, binary)
            carry_libraries(package / binary.name, licences)
        write_metadata(info, version, tag, torch)
        write_archive(Path(folder), info, path)
    return path


if __name__ == "__main__":
    print(pack(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])))
