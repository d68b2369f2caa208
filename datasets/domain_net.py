"""DomainNet (Peng et al., ICCV 2019): 345 classes in six styles."""

from pathlib import Path

from cagl_bench import Data, UserError, register_dataset
from cagl_bench.examples.finding import listed_name
from cagl_bench.examples.listing import Choices, Example
from cagl_bench.examples.lists import read_list
from cagl_bench.sources.domainbed import FOLDER_DATASETS
from cagl_bench.sources.files import SourceFile, first_present, list_files

from .domains import recipes
from .domains.pictures import DomainPictures

FOLDERS = ("domain_net", "DomainNet", "domainnet")
DOMAINS = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
HOME = "http://ai.bu.edu/M3SDA/"


@register_dataset("DomainNet", replaceable=True)
class DomainNet(DomainPictures):
    """Clip art, infographics, paintings, doodles, photographs and sketches."""

    domains, short_names = DOMAINS, FOLDER_DATASETS["DomainNet"]
    official_counts = (586575,)
    domainbed = recipes.for_pictures(evaluate_every=1000, batch_below=32)

    def examples(self) -> list[Example]:
        root = first_present(self.data_dir, FOLDERS) or self.data_dir / FOLDERS[0]
        sources = {domain: first_present(root, (domain, f"{domain}.zip")) for domain in DOMAINS}
        if missing := [f"{domain}.zip" for domain, source in sources.items() if not source]:
            raise UserError(
                f"DomainNet is not whole in {root}. Get {', '.join(missing)} of the cleaned version from {HOME}, with "
                "their train and test lists, and put them there, packed or unpacked; or give another --data_dir"
            )
        files = [file for domain, source in sources.items() if source for file in _files(source, domain)]
        return self.sorted_examples(files, root)

    def load_domains(self) -> Data:
        data = super().load_domains()
        if len(data.train) <= self.official_counts[0]:
            return data
        note = f"The archives hold duplicates. To leave them out, put the lists from {HOME} beside them."
        return data.replace(notes=[*data.notes, note])


def _files(source: Path, domain: str) -> list[SourceFile]:
    """Where the domain has its two lists, the pictures of both. DomainBed ignores their split, and so do we."""
    files = list_files(source)
    if source.is_dir():
        files = [file._replace(name=f"{domain}/{file.name}") for file in files]
    lists = [source.with_name(f"{domain}_{split}.txt") for split in ("train", "test")]
    if not any(path.is_file() for path in lists):
        return files
    if absent := [path for path in lists if not path.is_file()]:
        raise UserError(f"{absent[0]} is missing, though the other list of {domain} is there; get it from {HOME}")
    rows = (row for path in lists for row in read_list(SourceFile(path.name, str(path)), Choices()))
    listed = {listed_name(row.file.name) for row in rows}
    if lost := sorted(listed.difference(file.name for file in files)):
        raise UserError(f"{source} lacks {len(lost):,} listed pictures, such as {lost[0]}; get it again from {HOME}")
    return [file for file in files if file.name in listed]
