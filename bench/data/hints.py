"""What a name suggests. Hints add to what the data's structure shows, and settle what it cannot show."""

import re
import unicodedata

_NUMBER = r"(u?u?id|identifier|no|nr|n|num|number|nummer|numero|code|codigo|codice|key|ref|hash|name|idx|index)"
_PATIENT = r"(patient(en|e)?|pa[cz]iente?|pacjenta?|pasient|pat|pt|subj(ect)?|participant|person|proband)"
_LESION = r"(lesione?|lae?sions?|lesao|mole|case|fall|caso)"
_AROUND = rf"(anon|anonymi[sz]ed|unique|hashed|{_NUMBER}(de|del|do|du)?)?"
_SPLITS = {
    "train": r"train(ing)?s?|trn|entrenamiento|entrainement|apprentissage|treino|treinamento|addestramento",
    "validation": r"val|valid|validate|validation|dev|validacion|validacao|validierung|validazione",
    "test": r"test(ing|s|e)?|tst|pruebas?",
}
_SPLIT_WORDS = {
    split: re.compile(rf"\b({words})(sets?|data|dataset|daten|dir|folder|images?|imgs?|split)?\b")
    for split, words in _SPLITS.items()
}
_ORDINARY = re.compile(
    r"\b(age|alter|edad|idade|sex|gender|male|female|weight|height|width|bmi|size|area|diameter|thickness|depth|mm|cm"
    r"|kg|px|site|region|clinic|klinik|hospital|cent(er|re)|institution|source|country|city|zip|postcode|device|camera"
    r"|scanner|doctor|physician|dermatologist|rater|annotator|photographer|dates?|year|month|week|days?|time|score"
    r"|count|grade|stage|type|icd|snomed|notes?|comments?|description|licen[cs]e|attribution)\b"
    r"|\b(visit|batch|body|part|zentrum|centro|breslow|clark|abcde?|tds|moles|nevi|smok\w+|price|cost)\b"
    r"|\b(anatom|locali[sz]|location|fitzp|diagnos)"
)
_DIAGNOSIS = re.compile(
    r"\b(mel|mm|nv|nev|bcc|scc|bkl|ak|akiec|df|vasc|sk)\b|melanom|na?ev(us|i|o)|benign|malign|[ck]ar[cz]inom|keratos|cancer"
    r"|psoriasis|eczema|acne|dermatitis|fibroma|lentigo|angioma"
)


def words(name: str) -> str:
    """Makes "lasion id 2" of "LäsionID_2"."""
    bare = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare))).casefold()


def names_patient(name: str) -> bool:
    return _is(rf"{_AROUND}{_PATIENT}{_NUMBER}?|mrn|medicalrecord{_NUMBER}", name)


def names_lesion(name: str) -> bool:
    return _is(rf"{_AROUND}{_LESION}{_NUMBER}?", name)


def names_id(name: str) -> bool:
    return names_patient(name) or _has(r"\b(u?u?id|pid|nr)\b|nummer|\b(no|number|numero)$", name)


def names_metadata(name: str) -> bool:
    """Ages, dates and clinics repeat from row to row just as ids do."""
    is_id = re.search(rf"\b(({_PATIENT}|{_LESION}) ?{_NUMBER}?|hospital (no|number))$", words(name))
    return bool(_ORDINARY.search(words(name))) and not is_id


def names_birth(name: str) -> bool:
    return _has(r"birth|\b(dob|born|geb)\b|geburt|geboorte|nacimiento|nascimento|naissance|nascita", name)


def names_diagnosis(name: str) -> bool:
    """Such as "melanoma" or "BCC"."""
    return bool(_DIAGNOSIS.search(words(name)))


def names_labels(name: str) -> bool:
    return _has(r"diagn|label|class|target|categor|patholog|disease|\bdx\b", name)


def names_partition(name: str) -> bool:
    """Such as "fold" or "is_test"."""
    flag = rf"(is|in|for)?({'|'.join(_SPLITS.values())}|hold?out|heldout)+(set|flag)?"
    return _is(flag, name) or _has(r"\b(k?folds?|splits?|partition(?! label)|subset|cv)\b", name)


def is_split_word(value: str) -> bool:
    """Not "valid" or "dev", which mean other things too."""
    return _is(rf"{_SPLITS['train']}|{_SPLITS['test']}|val|validation|eval|hold?out|heldout|tr", value)


def split_called(name: str) -> str:
    """The split that a name such as "train_dir" or "Testdaten" stands for, or ""."""
    found = [split for split, pattern in _SPLIT_WORDS.items() if pattern.search(words(name))]
    return found[0] if len(found) == 1 else ""


def _is(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, words(name).replace(" ", "")))


def _has(pattern: str, name: str) -> bool:
    return bool(re.search(pattern, words(name)))
