"""Everything that a study file needs."""

from ecgclip_core.data.slices import Between
from ecgclip_core.data.sources.chapman import Chapman
from ecgclip_core.data.sources.manifest import Manifest
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.data.sources.wfdb_folder import WfdbFolder
from ecgclip_core.evaluation.bootstrap import Resampler
from ecgclip_core.evaluation.metric import Metric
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
from ecgclip_core.search.space import Choice, Range
from ecgclip_core.settings import Settings
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representation import Representation, TimeFrequency
from ecgclip_core.signal.representations.scalogram import Scalogram
from ecgclip_core.signal.representations.sheet import Sheet
from ecgclip_core.signal.representations.spectrogram import Spectrogram
from ecgclip_core.signal.representations.waveform import Waveform
from ecgclip_core.text.statements import LabelCaptions
from orchestrator.engine.step import Data, Job, Step
from orchestrator.experiment.cohorts import data_of
from orchestrator.experiment.context import Context
from orchestrator.experiment.spec import CellSpec, Experiment, Export, ModelRun, NoValueError, TableSpec, Value
from orchestrator.montages import montages
from orchestrator.records import CardText
from orchestrator.studies.clip.declaration import Study
from orchestrator.studies.clip.grids import Only
from orchestrator.studies.clip.variants import Scores, Weights
from orchestrator.studies.explain.declaration import ExplainStudy
from orchestrator.studies.language.declaration import LanguageStudy
from orchestrator.studies.search.declaration import Search
from sweeps.cli.run import main
from sweeps.presets import Preset

__all__ = [
    "Between",
    "CardText",
    "CellSpec",
    "Chapman",
    "Choice",
    "Context",
    "Data",
    "EcgChat",
    "EcgQa",
    "Encoder",
    "Endpoint",
    "Experiment",
    "ExplainRecipe",
    "ExplainStudy",
    "Export",
    "InfoNce",
    "Job",
    "LabelCaptions",
    "LanguageRecipe",
    "LanguageStudy",
    "LocalModel",
    "Loss",
    "Manifest",
    "MatchingLoss",
    "Metric",
    "ModelRun",
    "MultiPositive",
    "NoValueError",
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
    "Resampler",
    "Scalogram",
    "Scores",
    "Search",
    "Settings",
    "Sheet",
    "Sigmoid",
    "Signal",
    "Spectrogram",
    "StandIn",
    "StatementQuestions",
    "Step",
    "Study",
    "TableSpec",
    "Text",
    "TimeFrequency",
    "TimmImage",
    "Tower",
    "Value",
    "Waveform",
    "Weights",
    "WfdbFolder",
    "data_of",
    "main",
    "montages",
]
