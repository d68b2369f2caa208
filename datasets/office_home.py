"""Office-Home (Venkateswara et al., CVPR 2017): 65 everyday objects in four styles."""

from cagl_bench import Source, register_dataset
from cagl_bench.examples.listing import Example
from cagl_bench.sources.domainbed import FOLDER_DATASETS
from cagl_bench.sources.files import first_present, list_files

from .domains.pictures import DomainPictures

RELEASE = "OfficeHomeDataset_10072016"
SOURCE = Source(
    "office_home.zip",
    ["https://drive.usercontent.google.com/download?id=1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC&export=download&confirm=t"],
    "b1c14819770c4448fd5b6d931031c91c",
    alternatives=[f"{RELEASE}.zip"],
)


@register_dataset("OfficeHome", replaceable=True)
class OfficeHome(DomainPictures):
    """Objects of offices and homes as art, clip art, product pictures and photographs."""

    domains, short_names = ("Art", "Clipart", "Product", "Real World"), FOLDER_DATASETS["OfficeHome"]
    official_counts = (15588,)

    def examples(self) -> list[Example]:
        source = first_present(self.data_dir, ("office_home", "OfficeHome", RELEASE)) or SOURCE.get(self.data_dir)
        return self.sorted_examples(list_files(source), source)
