import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from leakgauge.errors import InputError
from leakgauge.firmware import boards, registry

from .modelled_sam4c import Sam4c
from .stand_in import CIPHER, connect, encrypts

each_board = pytest.mark.parametrize(
    "board",
    [boards.BOARDS[0], *(pytest.param(b, marks=pytest.mark.slow) for b in boards.BOARDS[1:])],
)


def with_array(declaration):
    return (("cipher.c", "volatile uint32_t one", f"{declaration}; volatile uint32_t one"),)


@each_board
def test_a_board_without_a_source_of_randomness_does_not_build(board, compiler, tmp_path):
    project, chip = boards.BoardProject(CIPHER, board), f"{board}.c"
    project.files[chip] = project.files[chip].replace("board_random(", "something_else(")
    with pytest.raises(InputError, match=r"could not link.*undefined.*board_random"):
        project.build(tmp_path, compiler)
    assert not list(tmp_path.glob("firmware.[eb]*")) + list(tmp_path.glob("*.hex"))


@pytest.mark.parametrize(
    ("declaration", "region"),
    [("const char table[256 << 10] = {1}", "FLASH"), ("char pool[48 << 10]", "RAM")],
)
def test_what_leaves_no_room_does_not_link(declaration, region, compiler, firmware_elf):
    with pytest.raises(InputError, match=f"will not fit in region .{region}"):
        firmware_elf("stm32f4", edits=with_array(declaration), compiler=compiler)


@each_board
def test_the_images_are_those_of_objcopy(board, firmware_elf, system_program, tmp_path):
    edits = with_array("const char table[245 << 10] = {1}; char pool[47 << 10]")
    elf, objcopy = firmware_elf(board, edits=edits), system_program("arm-linux-gnueabihf-objcopy")
    image = elf.with_suffix(".bin").read_bytes()
    for source in ([elf], ["-I", "ihex", elf.with_suffix(".hex")]):
        subprocess.run([objcopy, "-O", "binary", *source, tmp_path / "theirs"], check=True)
        assert (tmp_path / "theirs").read_bytes() == image
    with elf.open("rb") as file:
        flash = ELFFile(file).get_section_by_name(".text")["sh_addr"]
    assert elf.with_suffix(".hex").read_text().startswith(f":02000004{flash >> 16:04X}")


def test_make_builds_the_folder_without_python(firmware_elf, system_program, tmp_path):
    system_program("arm-linux-gnueabihf-gcc")
    folder = shutil.copytree(firmware_elf("sam4c").parent, tmp_path / "a folder")
    make = [system_program("make"), "-C", folder]
    subprocess.run([*make, "clean"], check=True)
    assert not any((folder / name).exists() for name in boards.OUTPUTS)
    subprocess.run([*make, "CFLAGS=-Werror"], check=True)
    assert all((folder / name).exists() for name in boards.OUTPUTS)
    assert encrypts(connect(Sam4c(folder / boards.ELF)))


def test_an_unknown_board_is_refused():
    with pytest.raises(InputError, match="stm32f4, sam4c, qemu"):
        registry.program("m4-aes-32", board="../beaglebone")
