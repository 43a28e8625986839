"""Reports in German, Swedish or English to short English clauses. Model-labelled, and not clinically reviewed."""

from __future__ import annotations

import re
from functools import cache

_PLAIN_LETTERS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "a", "ß": "ss"})
_PARTIAL = r"(?:unvollstaendig|inkomplett|partiell|incomplete|partial)\w*"
_ATRIAL_LOAD = r"vorhofs?(?:ueber)?\w*lastung"
_ENDING = r"(?:e[mnrs]?|t)?"  # of an inflected adjective

# Tried in order on lower-case text without umlauts. "." ends a clause, so a finding that stands alone gets two.
PHRASES = (
    (r"\d\.\d+ +unbestaet\w*(?: bericht)?|unbestaet\w* bericht|trace only requested", "."),
    (
        r"(?:sonst|eljest) normal\w* (?:ekg|elektrokardiogramm)|otherwise normal (?:ecg|electrocardiogram)",
        ". normal ecg .",
    ),
    (
        r"normal\w* (?:ekg|ecg|elektrokardiogramm|electrocardiogram)|no definite pathology|inget saekert patologiskt",
        ". normal ecg .",
    ),
    (
        r"(?:pathologisches|abnormales) (?:ekg|elektrokardiogramm)|(?:ekg|elektrokardiogramm) pathologisch",
        ". abnormal ecg .",
    ),
    (r"sinusrhythmus|sinusrytm", ". sinus rhythm ."),
    (r"sinus ?tachykardie?", ". sinus tachycardia ."),
    (r"sinus ?bradykardie?", ". sinus bradycardia ."),
    (r"sinus ?arrhythmie|sinusarytmi", ". sinus arrhythmia ."),
    (r"vorhofflimmern(?:/-flattern)?|foermaksflimmer(?:/-fladder)?", ". atrial fibrillation ."),
    (r"vorhofflattern|foermaksfladder", ". atrial flutter ."),
    (
        r"supraventrikulaer\w* extras\w+(?:\(n\))?|premature atrial contraction(?:s|\(s\))?",
        ". premature atrial contraction .",
    ),
    (
        r"ventrikulaer\w* extras\w+(?:\(n\))?|premature ventricular contraction(?:s|\(s\))?",
        ". premature ventricular contraction .",
    ),
    (r"lagetyp normal|mittellagetyp|steil(?:lage)?typ", ". normal axis ."),
    (r"ueberdrehter linkstyp|extrem vaenster el-axel", ". left axis deviation ."),
    (r"links(?:lage)?typ|vaenster el-axel", ". leftward axis ."),
    (r"(?:ueberdrehter )?rechtstyp|hoeger el-axel", ". right axis deviation ."),
    (r"p-cardiale|p-biatriale|biatrial \w+", ". left atrial enlargement . right atrial enlargement ."),
    (rf"p[- ](?:sinistrocardiale|mitrale)|{_ATRIAL_LOAD} links|left atrial enlarg\w+", "left atrial enlargement ."),
    (rf"p[- ](?:dextrocardiale|pulmonale)|{_ATRIAL_LOAD} rechts", "right atrial enlargement ."),
    (r"p-verbreiterung|breddoekad p-vag", ". broad p wave ."),
    (r"(?:a-?v|atrioventricular)[- ]block 1\. grades", ". first degree atrioventricular block ."),
    (r"(?:pre-?|prae-?)ex[cz]itation\w*", "wolff-parkinson-white"),
    (r"pr interval is short|short pr interval|kurze p[qr]-? ?zeit", ". short pr interval ."),
    (r"(?:a-?v|atrioventricular)[- ]block iii", ". third degree atrioventricular block ."),
    (r"(?:a-?v|atrioventricular)[- ]block ii", ". second degree atrioventricular block ."),
    (r"(?:a-?v|atrioventricular)[- ]block i|prolonged pr interval", ". first degree atrioventricular block ."),
    (
        rf"{_PARTIAL} (?:rechtsschenkelblock|hoegersidigt skaenkelblock|right bundle branch block)",
        ". incomplete rbbb .",
    ),
    (
        rf"{_PARTIAL} (?:linksschenkelblock|vaenstersidigt skaenkelblock|left bundle branch block)",
        ". incomplete lbbb .",
    ),
    (r"rechtsschenkelblock|hoegersidigt skaenkelblock|right bundle branch block", ". complete rbbb ."),
    (r"linksschenkelblock|vaenstersidigt skaenkelblock|left bundle branch block", ". complete lbbb ."),
    (r"links ?anterior\w* hemiblock|vaenster anteriort (?:hemi|fascikel)block", ". left anterior fascicular block ."),
    (r"linksposteriorer hemiblock", ". left posterior fascicular block ."),
    (r"linkshypertrophie|vaenster kammark?hypertrofi", "left ventricular hypertrophy ."),
    (r"rechtshypertrophie|hoeger kammarhypertrofi", "right ventricular hypertrophy ."),
    (r"(?:periphere )?niederspannung", ". low voltage ."),
    (r"qt-verlaengerung|foerlaengd qt\S*|prolonged qt(?: interval)?", ". prolonged qt interval ."),
    (r"qrs\(t\) abnorm\w*|avvikande qrs\(t\) foerlopp", ". abnormal qrs ."),
    (r"st & t abnorm\w*", ". abnormal st and t wave"),
    (r"t abnorm\w*|(?:abnorm\w*|avvikande) t|t-foeraendring", "abnormal t wave"),
    (r"st abnorm\w*", "abnormal st"),
    (r"st[- ](?:senkung|saenkning)|st segments are (?:slightly )?depressed|st segment depression", "st depression"),
    (r"st[- ]hebung|st segments are (?:slightly )?elevated|st segment elevation", "st elevation"),
    (r"t waves are (?:low or flat|flat|low)|t flach", "t wave flattening"),
    (r"t waves are inverted|t negativ|t neg", "t wave inversion"),
    (r"myocardial infarction|infarkt|infarcts?", "infarction"),
    (r"myokardschaden|myokardskada|myokardaffektion", "myocardial damage"),
    (r"innenschichtsschaden", "subendocardial injury"),
    (r"ischaemic heart disease|ischaemi[ae]|ischemi", "ischemia"),
    (r"linksbelastung|vaenster belastning", "left ventricular strain"),
    (r"leitungsstoerung", "conduction delay"),
    (r"intraventricular (?:delay|conduction d(?:efect|isturbance))", "intraventricular conduction delay"),
    (r"st-foeraendring\w*|st-t wave changes", "st changes"),
    (r"schrittmacher", "pacemaker"),
    (r"nicht auszuschliessen|kan ej uteslutas|cannot be excluded|boer oevervaegas", "possible"),
    (r"alter unbest\w*|alder ej bestaemm?bar", "age undetermined"),
    (r"verdacht auf|misstaenkt", ". suspected"),
    (r"moeglich\w*|moejligen", "possible"),
    (r"wahrscheinlich|sannolikt", "probably"),
    (r"(?:unspezifisch|ospecifik|non[- ]specific)" + _ENDING, "nonspecific"),
    (r"intraventrikulaer" + _ENDING, "intraventricular"),
    (r"(?:hochlateral|high lateral)" + _ENDING, "lateral"),
    (r"(anteroseptal|anterolateral|inferolateral|anterior|inferior|posterior|lateral|septal)" + _ENDING, r"\1"),
    (r"abnorm\w*", "abnormal"),
    (r"ableitungen", "leads"),
    (r"amplitudenkriterien", "voltage criteria"),
    (r"alt|gammal|aeldre|chronisch" + _ENDING, "old"),
    (r"akut" + _ENDING, "acute"),
    (r"oder|eller", "or"),
    (r"rbbb", "right bundle branch block"),
    (r"lbbb", "left bundle branch block"),
)


@cache
def _patterns() -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(rf"(?<![\w-])(?:{pattern})(?!\w)"), english) for pattern, english in PHRASES]


def normalised(report: str) -> str:
    """`report` is in lower case. What is not recognised stays as it is, and boilerplate goes."""
    text = report.translate(_PLAIN_LETTERS)
    for pattern, english in _patterns():
        text = pattern.sub(english, text)
    clauses = (" ".join(clause.split()).strip(" ,") for clause in re.split(r"\.(?!\d)", text))
    return " ".join(f"{clause}." for clause in clauses if clause)
