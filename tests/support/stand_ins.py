"""A data folder of tiny made-up files, in the layouts of every built-in data set."""

import hashlib
import itertools

import numpy as np
from own_pictures import COLOURS, write_picture, write_tree
from PIL import Image, ImageDraw

from cagl_datasets import bar, font_omniglot, gtsrb, pacs
from cagl_datasets.biased import cifar as _cifar
from cagl_datasets.biased import digits as _digits

DOMAIN_LAYOUTS = {
    "VLCS": ("VLCS", ["Caltech101", "LabelMe", "SUN09", "VOC2007"], ["bird", "car"]),
    "OfficeHome": ("office_home", ["Art", "Clipart", "Product", "Real World"], ["Alarm_Clock", "TV", "Table"]),
    "TerraIncognita": ("terra_incognita", [f"location_{n}" for n in (100, 38, 43, 46)], ["cat", "empty"]),
    "DomainNet": ("domain_net", ["clipart", "infograph", "painting", "quickdraw", "real", "sketch"], ["axe", "train"]),
}


def write_data_dir(root, monkeypatch):
    """Returns the options that some data sets need. Checksums are patched to those of the files written."""
    write_mnist(root, monkeypatch)
    _cifar10(root, monkeypatch)
    _photographs(root)
    write_waterbirds(root / "waterbirds")
    write_celeba(root / "celeba")
    for name in DOMAIN_LAYOUTS:
        write_miniature(root, name, count=3)
    _objects(root)
    write_tree(root / "tree", ("train", "test"), count=2)
    pictures = [path.relative_to(root) for path in sorted(root.glob("tree/*/*/*.png"))]
    rows = [f"{path},{path.parts[2]},{path.parts[1]}" for path in pictures]
    (root / "list.csv").write_text("\n".join(["path,label,split", *rows]))
    return {
        "Waterbirds": {"features": "none"},
        "CelebA": {"features": "none"},
        "BAR": {"image_size": 32},
        "PACS": {"image_size": 32, "test_env": "photo"},
        **{name: {"image_size": 32, "test_env": "0"} for name in DOMAIN_LAYOUTS},
        "RotatedMNIST": {"test_env": "0"},
        "DomainBedColoredMNIST": {"test_env": "0"},
        "FontOmniglot": {"way": 2, "copies": 2},
        "DigitMNIST": {"copies": 1},
        "Glyphs": {"objects": root / "objects", "test": root / "tree/test", "copies": 2},
        "PictoGTSRB": {"copies": 1},
        "ImageFolder": {"root": root / "tree", "image_size": 16},
        "Manifest": {"file": root / "list.csv", "image_size": 16, "augment": "domainbed"},
    }


def _noise(*shape):
    return np.random.RandomState(0).randint(256, size=shape).astype(np.uint8)


def _save(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def write_mnist(root, monkeypatch):
    (root / "mnist").mkdir()
    images, labels = bytes(16) + _noise(40, 28, 28).tobytes(), bytes(8) + bytes(range(10)) * 4
    for name in _digits.MNIST_FILES:
        (root / "mnist" / name).write_bytes(content := labels if "labels" in name else images)
        monkeypatch.setitem(_digits.MNIST_FILES, name, (None, hashlib.md5(content).hexdigest()))


def _cifar10(root, monkeypatch):
    for part in ("train", "test"):
        for name in _cifar.CLASSES:
            write_picture(root / "cifar10" / part / name / "0.png")
    for name in _cifar.FROST_MD5:
        _save(Image.fromarray(_noise(200, 180, 3)), path := root / "cifar10/frost" / name)
        monkeypatch.setitem(_cifar.FROST_MD5, name, hashlib.md5(path.read_bytes()).hexdigest())


def _photographs(root):
    paths = [f"bar/BAR/{part}/{name}_0.png" for part in ("train", "test") for name in bar.CLASSES]
    paths += [f"kfold/{domain}/{name}/0.png" for domain in pacs.DOMAINS for name in pacs.CLASSES]
    paths += [f"gtsrb/GTSRB/Final_Training/{k}/0_0.png" for k in range(6)]
    paths += [f"gtsrb/GTSRB/Final_Test/{k}.png" for k in range(6)]
    for alphabet, number, _ in font_omniglot.episode("official", way=2, trial=0):
        paths += [f"omniglot/images_background/{alphabet}/character{number:02d}/{k}.png" for k in range(3)]
    for path in paths:
        write_picture(root / path)
    (root / "gtsrb" / gtsrb.LABEL_FILE).write_text("Filename;ClassId\n" + "".join(f"{k}.png;{k}\n" for k in range(6)))


def write_miniature(data_dir, name, count=2):
    """Each picture's red gives its domain away, and its green its class."""
    top, domains, classes = DOMAIN_LAYOUTS[name]
    for d, domain in enumerate(domains):
        for c, label in enumerate(classes):
            (folder := data_dir / top / domain / label).mkdir(parents=True)
            for n in range(count):
                Image.new("RGB", (12, 9), (40 * d, 40 * c, n)).save(folder / f"{d}_{c}_{n}.png")
    return data_dir / top


def write_waterbirds(folder, per_group=2):
    """A bird's colour is its class."""
    rows = ["img_id,img_filename,y,split,place,place_filename"]
    for split, y, place, _ in itertools.product(range(3), range(2), range(2), range(per_group)):
        name = f"00{y}.Species/{len(rows)}.jpg"
        write_picture(folder / name, list(COLOURS)[y])
        rows.append(f"{len(rows)},{name},{y},{split},{place},/o/ocean/1.jpg")
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n")
    return folder


def write_celeba(folder):
    attributes, partition = [], []
    for split, blond, male in itertools.product(range(3), range(2), range(2)):
        name = f"{len(partition) + 1:06d}.jpg"
        write_picture(folder / "img_align_celeba" / name, list(COLOURS)[blond])
        attributes.append(f"{name} -1 {2 * blond - 1:2d}  1 {2 * male - 1:2d} -1\n")
        partition.append(f"{name} {split}\n")
    header = f"{len(attributes)}\nBald Blond_Hair Blurry Male Young \n"
    (folder / "list_attr_celeba.txt").write_text(header + "".join(attributes))
    (folder / "list_eval_partition.txt").write_text("".join(partition))
    return folder


def _objects(root):
    def ring(colour):
        picture = Image.new("RGB", (28, 28), "white")
        ImageDraw.Draw(picture).ellipse((3, 3, 24, 24), outline=colour, width=4)
        return picture

    for k in range(10):
        _save(ring("black"), root / f"synthetic/font/{k}.png")
    for k in range(gtsrb.N_CLASSES):
        _save(ring("red"), root / f"synthetic/Picto/{k}.png")
    for name, colour in COLOURS.items():
        _save(ring(colour), root / f"objects/{name}.png")
