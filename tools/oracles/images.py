"""Writes small images of many kinds, what Pillow shows for each, and what it makes of one at other sizes.

python -m tools.oracles.images
"""

from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps
from safetensors.numpy import save_file

FOLDER = Path("tests/data/images")
SIZES = [(7, 5), (33, 20), (23, 9), (9, 30)]


def turned(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def write_images() -> None:
    y, x = np.mgrid[:12, :18]
    levels = np.stack([x * 14, y * 20, 255 - x * 7 - y * 9, np.minimum(x * 20, 255)], -1).astype(np.uint8)
    levels[:4, 10:16, :3] = (250, 20, 30)
    clear = Image.fromarray(levels)
    plain = clear.convert("RGB")
    for orientation in range(1, 9):
        plain.save(FOLDER / f"turned_{orientation}.jpg", exif=turned(orientation), quality=90, optimize=True)
        plain.save(FOLDER / f"turned_{orientation}.png", exif=turned(orientation))
        plain.save(FOLDER / f"turned_{orientation}.webp", exif=turned(orientation), lossless=True)
    little_endian = turned(5)
    little_endian.endian = "<"
    plain.save(FOLDER / "little_endian.jpg", exif=little_endian, quality=90, optimize=True)
    plain.save(FOLDER / "animated.png", exif=turned(6), save_all=True, append_images=[ImageOps.invert(plain)])
    plain.save(FOLDER / "progressive.jpg", progressive=True, subsampling=0, dpi=(72, 144))
    plain.convert("L").save(FOLDER / "grey.jpg", optimize=True)
    plain.convert("CMYK").save(FOLDER / "cmyk.jpg", optimize=True)
    clear.save(FOLDER / "alpha.png")
    clear.quantize(16).save(FOLDER / "palette.png")
    clear.convert("LA").save(FOLDER / "grey_alpha.png")
    plain.save(FOLDER / "turned.png", exif=turned(6), dpi=(72, 144))
    Image.fromarray((x * 3800 + y * 50).astype(np.uint16)).save(FOLDER / "grey_16.png")
    plain.save(FOLDER / "turned.webp", exif=turned(7))
    clear.save(FOLDER / "alpha.webp")
    clear.save(FOLDER / "lossless.webp", lossless=True, exif=turned(8))


def write_heif_images() -> None:
    """The grids have 2 by 2 tiles, of which the last row and column are cut off."""
    y, x = np.mgrid[:22, :28]
    clear = Image.fromarray(np.stack([x * 9, y * 11, 255 - x * 4 - y * 6, x * 9], -1).astype(np.uint8))
    plain = clear.convert("RGB")
    plain.save(FOLDER / "grid.heic", tile_size=16)
    for orientation in (5, 6):
        plain.save(FOLDER / f"grid_{orientation}.heic", tile_size=16, exif=turned(orientation).tobytes())
    plain.crop((0, 0, 17, 11)).save(FOLDER / "odd_heic.jpg", format="HEIF")
    clear.save(FOLDER / "alpha.heic")
    deep = (np.array(plain).astype(np.uint16) * 257).tobytes()
    pillow_heif.from_bytes("RGB;16", plain.size, deep).save(FOLDER / "ten_bits.heic")
    plain.save(FOLDER / "turned.avif", exif=turned(7), subsampling="4:4:4")


def cropped(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    width = max(size[0], image.width * size[1] // image.height)
    height = max(size[1], image.height * size[0] // image.width)
    left, top = (width - size[0]) // 2, (height - size[1]) // 2
    return image.resize((width, height), Image.Resampling.LANCZOS).crop((left, top, left + size[0], top + size[1]))


def shown(path: Path) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":  # Pillow would clip it
        image = Image.fromarray(np.rint(np.array(image) / 257).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return np.array(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    pillow_heif.register_heif_opener()
    write_images()
    write_heif_images()
    save_file({path.name: shown(path) for path in FOLDER.iterdir()}, f"{FOLDER}.safetensors")
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (17, 23, 3), np.uint8))
    resized = {
        f"{name} {size}": np.array(noise.resize(size, Image.Resampling[name.upper()]))
        for name in ("lanczos", "bicubic", "bilinear")
        for size in SIZES
    }
    for size in SIZES:
        resized[f"crop {size}"] = np.array(cropped(noise, size))
        resized[f"pad {size}"] = np.array(ImageOps.pad(noise, size, Image.Resampling.LANCZOS))
    save_file(resized | {"image": np.array(noise)}, "tests/data/resized.safetensors")


if __name__ == "__main__":
    main()
