"""Images that are read ahead in threads, from the pixel cache or from their files, give the same runs."""

import io
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import finish
from own_pictures import write_picture, write_tree

from cagl_bench import (
    Algorithm,
    ShuffledSampler,
    Split,
    UserError,
    get_dataset_class,
    register_algorithm,
    testing,
)
from cagl_bench.plugin import images
from cagl_bench.plugin.images import ImageStore, Prefetcher
from cagl_bench.sources import rows
from cagl_bench.sources.undecoded import UndecodedImages

CPU = torch.device("cpu")
READ = ("cached file", "picture files")
SHORT = {"steps": 9, "batch_size": 4, "evaluations": 2, "dropout": 0.1}


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """One folder of pictures as a data set whose images are "mapped", or read in one of the ways of READ."""
    root = write_tree(tmp_path / "pictures")

    def dataset(way, **options):
        monkeypatch.setenv("CAGL_CACHE_DIR", str(tmp_path / way))
        monkeypatch.setenv("CAGL_PIXEL_CACHE_GB", "0" if way == "picture files" else "")
        monkeypatch.setattr(rows, "LARGE_IMAGE_BYTES", 0 if way == "cached file" else 10**9)
        options = {"root": root, "test_env": "night", "image_size": 16, "augment": "domainbed", **options}
        made = get_dataset_class("ImageFolder")(options)
        assert rows.stays_on_disk(made.data.train.images) == (way != "mapped")
        return made

    return dataset


@pytest.fixture
def unexpected(monkeypatch):
    """The size of each batch that was asked for without having been expected."""
    sizes, take = [], Prefetcher.take

    def watched(self, wanted):
        if wanted.tobytes() not in getattr(self, "_expected", ()):
            sizes.append(len(wanted))
        return take(self, wanted)

    monkeypatch.setattr(Prefetcher, "take", watched)
    return sizes


def assert_same_run(actual, expected):
    torch.testing.assert_close(actual.weights(), expected.weights(), rtol=0, atol=0)
    assert [{**record, "seconds": 0} for record in actual.records] == [
        {**record, "seconds": 0} for record in expected.records
    ]


def resumed_at_every_third_step(name, dataset, hparams):
    trainer = testing.make_trainer(name, dataset, hparams)
    while not trainer.finished:
        trainer.advance()
        if trainer.steps_done % 3 == 0 and not trainer.finished:
            torch.save(trainer.state_dict(), file := io.BytesIO())
            trainer = testing.make_trainer(name, dataset, hparams)
            trainer.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return trainer


@pytest.mark.parametrize("way", READ)
@pytest.mark.parametrize(("name", "batches"), [("ERM", "per_domain"), ("JTT", "pooled"), ("ClassBalanced", "pooled")])
@pytest.mark.slow
def test_a_prefetched_run_is_the_usual_one_and_resumes_exactly(opened, unexpected, way, name, batches):
    hparams = {**SHORT, "batches": batches}
    usual, dataset = finish(testing.make_trainer(name, opened("mapped"), hparams)), opened(way)
    trainer = testing.make_trainer(name, dataset, hparams)
    unexpected.clear()
    assert_same_run(finish(trainer), usual)
    assert not unexpected
    assert_same_run(resumed_at_every_third_step(name, dataset, hparams), usual)


def test_a_sampler_that_follows_the_training_is_never_asked_early(opened):
    class Hardest(ShuffledSampler):
        """It inherits a `foresee` that is wrong for it."""

        def __call__(self, step):
            return (self.losses + torch.rand(len(self.losses))).topk(self.batch_size).indices

    @register_algorithm("HardestFirst")
    class HardestFirst(Algorithm):
        def stages(self):
            self.order = Hardest(torch.arange(len(self.train_set)), 4, seed=0)
            self.order.losses = torch.ones(len(self.train_set))
            return [self.main_stage(sampler=self.order, views=2)]

        def loss(self, batch):
            losses = sum(F.cross_entropy(self.network(x), batch.y, reduction="none") for x in batch.views)
            self.order.losses[batch.index] = losses.detach()
            return losses.mean()

    usual = finish(testing.make_trainer("HardestFirst", opened("mapped"), SHORT))
    assert_same_run(resumed_at_every_third_step("HardestFirst", opened("cached file"), SHORT), usual)


def test_pictures_that_stay_in_their_files_keep_their_fingerprint_and_notes(opened, tmp_path):
    (tmp_path / "pictures/day/ant/0.png").write_bytes(b"no picture")
    (tmp_path / "pictures/night/bee/0.png").write_bytes((tmp_path / "pictures/day/bee/1.png").read_bytes())
    cached, undecoded = (opened(way, skip_corrupt=True) for way in ("mapped", "picture files"))
    assert undecoded.fingerprint == cached.fingerprint
    assert undecoded.data.notes == cached.data.notes and len(cached.data.notes) >= 2
    assert not list((tmp_path / "picture files").rglob("images.npy"))
    for index in (3, -1, slice(2, 9, 3), [5, 0, 5], (slice(4), 1), ([1, 2], 0, slice(3)), (..., 0)):
        assert np.array_equal(undecoded.data.train.images[index], cached.data.train.images[index])
    with pytest.raises(UserError, match="1 of 45 pictures cannot be read"):
        opened("picture files")


def test_an_existing_pixel_cache_is_used_whatever_the_limit(opened, monkeypatch):
    dataset = opened("mapped")
    monkeypatch.setenv("CAGL_PIXEL_CACHE_GB", "0")
    assert not isinstance(dataset.load().train.images, UndecodedImages)
    monkeypatch.setenv("CAGL_PIXEL_CACHE_GB", "20GB")
    with pytest.raises(UserError, match="CAGL_PIXEL_CACHE_GB is '20GB'; set it to a number"):
        dataset.load()


def test_a_picture_that_changes_during_a_run_stops_it(opened, tmp_path):
    trainer = testing.make_trainer("ERM", opened("picture files"), SHORT)
    write_picture(tmp_path / "pictures/night/ant/2.png", "cat")
    with pytest.raises(UserError, match="night/ant/2.png no longer gives the pixels"):
        finish(trainer)


def test_a_cache_that_is_cut_short_stops_the_run(opened):
    split = opened("cached file").data.test
    store = ImageStore(split, CPU)
    with open(split.images.filename, "r+b") as file:
        file.truncate(1000)
    with pytest.raises(UserError, match="cut short"):
        store[:]


def test_an_expected_batch_is_read_by_other_threads_before_it_is_asked_for():
    class Watched(np.ndarray):
        def __getitem__(self, row):
            if isinstance(row, np.integer):
                readers.append(threading.current_thread())
                read.release()
            return super().__getitem__(row)

    readers, read = [], threading.Semaphore(0)
    stored, wanted = np.arange(40.0).reshape(10, 1, 2, 2), np.array([7, 1, 7])
    prefetcher = Prefetcher(stored.view(Watched), pinned=False)
    prefetcher.expect(wanted)
    assert all(read.acquire(timeout=60) for _ in wanted)
    for _ in range(2):
        assert np.array_equal(prefetcher.take(wanted), stored[wanted])
    assert len(readers) == 3 and threading.current_thread() not in readers
    for row in range(10):
        prefetcher.expect(np.array([row]))
    assert len(prefetcher._expected) == images.MAX_EXPECTED


def test_changing_one_view_of_float_images_leaves_the_next_alone(monkeypatch):
    monkeypatch.setattr(images, "stays_on_disk", lambda _: True)
    store = ImageStore(Split(np.ones((3, 1, 2, 2), np.float32), [0, 1, 0]), CPU)
    store[:2].zero_()
    assert store[:2].min() == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_whole_split_reaches_the_device_piece_by_piece(opened, monkeypatch, device):
    split = opened("cached file").data.train
    monkeypatch.setattr(images, "BYTES_PER_TRANSFER", 7 * split.images[0].nbytes)
    whole = Prefetcher(split.images, pinned=device == "cuda").take_all(split.rows, torch.device(device))
    assert np.array_equal(whole.cpu(), split.images[split.rows])


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["mapped", *READ])
def test_images_that_do_not_fit_on_a_gpu_arrive_as_those_that_do(opened, monkeypatch, way):
    dataset, cuda = opened(way), torch.device("cuda")
    on_device = ImageStore(dataset.data.train, cuda)
    monkeypatch.setattr(images, "MAX_SHARE_OF_FREE_GPU_MEMORY", 0)
    on_host, batches = ImageStore(dataset.data.train, cuda), torch.randint(30, (50, 8), device=cuda)
    assert on_host.prefetcher and not on_device.prefetcher
    assert torch.equal(*(torch.cat([store[index] for index in batches]) for store in (on_host, on_device)))
    assert finish(testing.make_trainer("ERM", dataset, SHORT, "cuda")).records[-1]["losses"]["loss"] > 0
