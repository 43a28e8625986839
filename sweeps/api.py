"""Everything that a study file needs."""

from ecgclip_core.data.slices import Between
from ecgclip_core.data.sources.chapman import Chapman
from ecgclip_core.data.sources.manifest import Manifest
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.data.sources.wfdb_folder import WfdbFolder
from ecgclip_core.explain.chats.endpoint import Endpoint
from ecgclip_core.explain.chats.local_model import LocalModel
from ecgclip_core.explain.chats.stand_in import StandIn
from ecgclip_core.explain.recipe import ExplainRecipe
from ecgclip_core.language.connectors import Patches, Picture, Tower
from ecgclip_core.language.recipe import LanguageRecipe
from ecgclip_core.language.sets.conversations import EcgChat, Pulse
from ecgclip_core.language.sets.ecg_qa import EcgQa
from ecgclip_core.language.sets.statements import StatementQuestions
from ecgclip_core.model.encoder import Encoder
from ecgclip_core.model.encoders.resnet1d import ResNet1d
from ecgclip_core.model.encoders.timm_image import TimmImage
from ecgclip_core.model.loss import Loss, MatchingLoss
from ecgclip_core.model.losses.info_nce import InfoNce
from ecgclip_core.model.losses.multi_positive import MultiPositive
from ecgclip_core.model.losses.sigmoid import Sigmoid
from ecgclip_core.model.spec import Text
from ecgclip_core.recipe import Recipe
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representation import Representation, TimeFrequency
from ecgclip_core.signal.representations.scalogram import Scalogram
from ecgclip_core.signal.representations.sheet import Sheet
from ecgclip_core.signal.representations.spectrogram import Spectrogram
from ecgclip_core.signal.representations.waveform import Waveform
from ecgclip_core.text.statements import LabelCaptions
from orchestrator.explain.declaration import ExplainStudy
from orchestrator.language.declaration import LanguageStudy
from orchestrator.montages import montages
from orchestrator.study.declaration import Only, Scores, Study, Weights
from orchestrator.study.space import Choice, Range, Search
from sweeps.cli.run import main
from sweeps.presets import Preset

__all__ = [
    "Between",
    "Chapman",
    "Choice",
    "EcgChat",
    "EcgQa",
    "Encoder",
    "Endpoint",
    "ExplainRecipe",
    "ExplainStudy",
    "InfoNce",
    "LabelCaptions",
    "LanguageRecipe",
    "LanguageStudy",
    "LocalModel",
    "Loss",
    "Manifest",
    "MatchingLoss",
    "MultiPositive",
    "Only",
    "Patches",
    "Picture",
    "Preset",
    "PtbXl",
    "Pulse",
    "Range",
    "Recipe",
    "Representation",
    "ResNet1d",
    "Scalogram",
    "Scores",
    "Search",
    "Sheet",
    "Sigmoid",
    "Signal",
    "Spectrogram",
    "StandIn",
    "StatementQuestions",
    "Study",
    "Text",
    "TimeFrequency",
    "TimmImage",
    "Tower",
    "Waveform",
    "Weights",
    "WfdbFolder",
    "main",
    "montages",
]
