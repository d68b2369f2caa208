"""VLCS (Fang, Xu and Rockmore, ICCV 2013): five classes of photographs from four collections."""

from cagl_bench import UserError, register_dataset
from cagl_bench.examples.listing import Example
from cagl_bench.sources.domainbed import FOLDER_DATASETS
from cagl_bench.sources.files import first_present, list_files

from .domains.pictures import DomainPictures

ADDRESS = "https://drive.google.com/uc?id=1skwblH1_okBwxWxmRsp9_qi15hyPpxg8"


@register_dataset("VLCS", replaceable=True)
class VLCS(DomainPictures):
    """Birds, cars, chairs, dogs and people in Caltech101, LabelMe, SUN09 and VOC2007."""

    domains, short_names = ("Caltech101", "LabelMe", "SUN09", "VOC2007"), FOLDER_DATASETS["VLCS"]
    official_counts = (10729,)

    def examples(self) -> list[Example]:
        if not (source := first_present(self.data_dir, ("VLCS", "vlcs", "VLCS.tar.gz"))):
            raise UserError(
                f"VLCS is not in {self.data_dir}. Get it from {ADDRESS} and put it at "
                f"{self.data_dir / 'VLCS.tar.gz'}, give another --data_dir, or read any folder as "
                "ImageFolder:root=FOLDER"
            )
        return self.sorted_examples(list_files(source), source)
