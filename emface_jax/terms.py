"""Terms of use, which follow weights from their data, their starting point and their teacher."""

WIDER_CREDIT = "WIDER FACE is by Yang, Luo, Loy and Tang, for non-commercial use (CC BY-NC-ND 4.0)"
WIDER_TERMS = f"Trained on WIDER FACE. {WIDER_CREDIT}."


def backbone_terms(source: str) -> str:
    return f"The backbone started from {source}, which has terms of its own." if source else ""


def joined_terms(*terms: str) -> str:
    """Each line of the terms once, in order."""
    return "\n".join(dict.fromkeys(line for text in terms for line in text.splitlines()))
