"""The superclasses that an English impression asserts. Model-labelled rules, not clinically reviewed."""

from __future__ import annotations

import re

PATTERNS = {
    "NORM": r"\bnormal (?:(?:resting|12-lead) )*(?:ecg|ekg|electrocardiogram|tracing)|within normal limits"
    r"|\b(?:ecg|electrocardiogram|tracing) (?:is|appears) normal|^\W*normal\W*$|\bnorm\b",
    "MI": r"infarct|\b(?:n?ste)?mi\b|heart attack|pathologic\w* q",
    "STTC": r"\bsttc\b|isch\w*mi|\bst[-/ ]t\b|\bst[- ](?:segment )?(?:depress|elevat|change|abnormal)"
    r"|\bt[- ]waves? (?:invers|flatten|abnormal|change)|(?:inverted|flat\w*) t\b|repolari[sz]ation|(?:long|prolonged) qt",
    "CD": r"\bcd\b|\bblock\b|hemiblock|conduction (?:dis|delay|defect|abnormal)|\b[ic]?[lr]bbb\b|\bl[ap]fb\b|\bivcd\b"
    r"|\bwpw\b|wolff|pre-?excitation",
    "HYP": r"\bhyp\b|hypertroph|\b[lr]vh\b|atrial (?:enlarge|overload|abnormal)",
}
_CLAUSE_ENDS = r"[.;\n]|\bbut\b|\bhowever\b"
_UNCERTAIN = r"(?:cannot|can't|not)(?: be)? (?:rule[d ]*out|excluded?)"  # a hedge, which asserts the class
_DENIED_BEFORE = r"\b(?:no|not|without|absence of|negative for|rules? out)\b"
_DENIED_AFTER = r"^[\w ]*?\b(?:absent|unlikely|ruled out|excluded|not (?:seen|present|evident))\b"


def asserted_classes(impression: str) -> set[str]:
    found = set()
    for clause in re.split(_CLAUSE_ENDS, re.sub(_UNCERTAIN, "possible", impression.lower())):
        for name, pattern in PATTERNS.items():
            for mention in re.finditer(pattern, clause):
                before, after = clause[: mention.start()], clause[mention.end() :]
                if not (re.search(_DENIED_BEFORE, before) or re.search(_DENIED_AFTER, after)):
                    found.add(name)
    return found
