"""The standard findings of an ECG report, in plain words. Model-labelled, and not clinically reviewed."""

# Superclass -> subclass -> the findings that make it up.
MEMBERS: dict[str, dict[str, tuple[str, ...]]] = {
    "NORM": {"NORM": ("normal ecg",)},
    "MI": {
        "AMI": (
            "anterior infarction",
            "anteroseptal infarction",
            "anterolateral infarction",
            "anterior subendocardial injury",
        ),
        "IMI": ("inferior infarction", "inferolateral infarction", "inferior myocardial damage"),
        "LMI": ("lateral infarction",),
        "PMI": ("posterior infarction",),
    },
    "STTC": {
        "STTC": ("nonspecific abnormal t wave", "t wave flattening", "digitalis effect", "prolonged qt interval"),
        "NST_": ("nonspecific st changes", "st depression"),
        "ISC_": ("ischemia",),
        "ISCA": ("anterolateral ischemia", "anterior ischemia", "lateral ischemia"),
        "ISCI": ("inferior ischemia", "inferolateral ischemia"),
    },
    "CD": {
        "_AVB": ("first degree atrioventricular block", "third degree atrioventricular block"),
        "CLBBB": ("complete left bundle branch block",),
        "CRBBB": ("complete right bundle branch block",),
        "ILBBB": ("incomplete left bundle branch block",),
        "IRBBB": ("incomplete right bundle branch block",),
        "IVCD": ("intraventricular conduction delay", "nonspecific intraventricular block"),
        "LAFB/LPFB": ("left anterior fascicular block", "left posterior fascicular block"),
        "WPW": ("wolff-parkinson-white",),
    },
    "HYP": {
        "LVH": ("left ventricular hypertrophy",),
        "RVH": ("right ventricular hypertrophy",),
        "SEHYP": ("septal hypertrophy",),
        "LAO/LAE": ("left atrial enlargement",),
        "RAO/RAE": ("right atrial enlargement",),
    },
}
# Standard statements of an ECG report beyond the diagnostic classes: rhythm, axis and shape.
OTHER_FINDINGS = (
    *("sinus rhythm", "sinus tachycardia", "sinus bradycardia", "sinus arrhythmia", "pacemaker"),
    *("atrial fibrillation", "atrial flutter", "premature atrial contraction", "premature ventricular contraction"),
    *("normal axis", "left axis deviation", "right axis deviation", "low voltage", "voltage criteria"),
    *("short pr interval", "broad p wave", "q waves", "st elevation", "st changes", "t wave inversion"),
    *("infarction", "left ventricular strain", "abnormal ecg"),
)
STANDARD_FINDINGS = frozenset(
    (*OTHER_FINDINGS, *(text for subclasses in MEMBERS.values() for texts in subclasses.values() for text in texts))
)
