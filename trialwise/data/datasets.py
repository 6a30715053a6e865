"""Published data sets, downloaded from their authors' repositories on first use."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data.reading.read import read_trials
from trialwise.data.trials import Trials
from trialwise.errors import InputError, unknown

_HOST = "https://raw.githubusercontent.com/"


@dataclass(frozen=True)
class Dataset:
    description: str
    citation: str
    licence: str
    url: str  # pinned to a commit
    sha256: str
    tidy: Callable[[dict[str, Any]], pd.DataFrame]

    def __repr__(self) -> str:
        return f"{self.description}\nCite: {self.citation}\nLicence: {self.licence}\nFrom: {self.url}"


def _tidy_rat(variables: dict[str, Any]) -> pd.DataFrame:
    # The file holds all 706 trials of the day; the second column of `matrix` says which were free choices.
    block = variables["Trial"]["Block"][variables["matrix"][:, 1] - 1].astype(np.int64)
    percent = variables["BlockDesign"]["RewardRule"][block - 1]
    return pd.DataFrame(
        {
            "trial": np.arange(len(block)) + 1,
            "block": block,
            "choice": np.where(variables["a"] == 1, "left", "right"),
            "reward": variables["o"],
            "p_left": percent[:, 0] / 100,
            "p_right": percent[:, 1] / 100,
        }
    )


def _tidy_mice(variables: dict[str, Any]) -> pd.DataFrame:
    sessions = variables["all_stats"]
    mice = pd.Series([session["animal_ids"] for session in sessions])
    lengths = [len(session["c"]) for session in sessions]
    choice, reward, schedule = (np.concatenate([each[key] for each in sessions]) for key in ("c", "r", "rewardprob"))
    return pd.DataFrame(
        {
            "subject": np.repeat(mice.to_numpy(), lengths),
            "session": np.repeat(mice.groupby(mice).cumcount().to_numpy() + 1, lengths),
            "trial": np.concatenate([np.arange(length) + 1 for length in lengths]),
            "choice": np.where(choice == -1, "left", "right"),
            "reward": reward,
            "p_left": schedule[:, 0],
            "p_right": schedule[:, 1],
        }
    )


DATASETS = {
    "rat": Dataset(
        description="One rat, 391 free choices between two holes, in 8 blocks of reward probabilities.",
        citation="Ito & Doya (2009), as used by Konaka & Honda (2023), Nature Computational Science, "
        "doi:10.1038/s43588-023-00439-w",
        licence="none stated: ask the authors before you pass the data on",
        url=f"{_HOST}YukiKonaka/Konaka_Honda_2023/acebfbd49279008de6426537bd33c1a079de76ea/"
        "Codes_of_Konaka_Honda_1_Main_fig/fig5/animal_data.mat",
        sha256="13de3f81bb8a33e5f8986e77323200ec8732d1997eb5fb7d194d990119c72b29",
        tidy=_tidy_rat,
    ),
    "mice": Dataset(
        description="16 mice, 469 sessions, 189,199 choices between two baited arms.",
        citation="Trepka et al. (2021), Nature Communications 12:6567",
        licence="MIT",
        url=f"{_HOST}DartmouthCCNL/trepka_etal_natcomm_2021/d8210a351dc754cccfc18cc09f0b89984ba2554d/"
        "datasets/preprocessed/all_stats_cohen.mat",
        sha256="a71aa3e8e6af0fe937bd5f28a571248b927677f7d44d6a49c066076a5762adf3",
        tidy=_tidy_mice,
    ),
}


def info(name: str) -> Dataset:
    """What a data set is, and how to cite it. Needs no download.

    Parameters
    ----------
    name : str
        "rat" or "mice".

    Returns
    -------
    Dataset
        With `description`, `citation`, `licence` and `url`.

    Examples
    --------
    >>> tw.datasets.info("mice").licence
    'MIT'
    """
    if name not in DATASETS:
        raise unknown("data set", name, DATASETS)
    return DATASETS[name]


def load(name: str) -> Trials:
    """A published data set, from the folder in TRIALWISE_DATA if that is set, or else from the user's cache.

    A file that is not there yet is downloaded. Its hash is checked every time.

    Parameters
    ----------
    name : str
        "rat" or "mice".

    Returns
    -------
    Trials

    Examples
    --------
    >>> fit = tw.fit("recu", tw.datasets.load("rat"))  # doctest: +SKIP
    """
    from pymatreader import read_mat

    dataset = info(name)
    trials = read_trials(dataset.tidy(read_mat(_fetch(dataset))))
    return replace(
        trials,
        source=name,
        origin=replace(trials.origin, prefixes=(f"{name}, row",)),
        notes=(f"Cite {dataset.citation}. Licence: {dataset.licence}.",),
    )


def _fetch(dataset: Dataset) -> Path:
    import pooch

    own_folder = os.environ.get("TRIALWISE_DATA")
    folder = Path(own_folder).expanduser() if own_folder else pooch.os_cache("trialwise") / "data"
    path = folder / dataset.url.rpartition("/")[2]
    if own_folder and path.is_file():  # pooch would overwrite a file that differs, and this one is the user's.
        if pooch.file_hash(str(path)) != dataset.sha256:
            raise InputError(f"{path} is not the published file (its hash differs). Move it away to download that.")
        return path
    try:
        downloader = pooch.HTTPDownloader(timeout=30)
        return Path(pooch.retrieve(dataset.url, f"sha256:{dataset.sha256}", path.name, folder, downloader=downloader))
    except (OSError, ValueError) as error:
        reason = "its hash differs from the published file's" if "SHA256" in str(error) else type(error).__name__
        raise InputError(
            f"Could not download {dataset.url} to {folder} ({reason}). "
            "Put the file in a folder, and name that in TRIALWISE_DATA."
        ) from error
