"""What each question asks, what each kind means, and the remedies that the literature gives for it."""

ASKS = {
    "P(y)": "the mix of labels",
    "P(x)": "the features",
    "P(x|y)": "the features of each label",
    "P(y|x)": "the label for the same features",
}

SHIFT_WORDS = {
    "feature-skew": "covariate",
    "label-skew": "prior",
    "same-features-different-label": "concept",
    "same-label-different-features": "concept-features",
    "mixed": "mixed",
}

# For each kind: what it means, and what helps.
KINDS = {
    "label-skew": (
        "Clients hold the labels in different shares, and no label was seen to look different.",
        "Limit client drift (FedProx, SCAFFOLD), or correct each client's logits for its label shares "
        "(FedLC, FedRS).",
    ),
    "feature-skew": (
        "Clients see different features, and the same features were not seen to get another label.",
        "Keep normalisation layers local (FedBN), align the clients' features, or weight rows by importance.",
    ),
    "same-label-different-features": (
        "The same label looks different from client to client, while the label shares agree.",
        "Give each client its own input layers (LG-FedAvg), or use domain adaptation or shared prototypes "
        "(FedProto).",
    ),
    "same-features-different-label": (
        "Clients see the same features but label them differently, so no single model fits all.",
        "First check the labelling rules. Then cluster the clients (IFCA, CFL), or give each its own head "
        "(FedPer, FedRep).",
    ),
    "quantity-skew": (
        "Some clients hold far more rows than others.",
        "Weight updates by rows, normalise for unequal local steps (FedNova), and report accuracy for each "
        "client.",
    ),
    "mixed": (
        "Several things differ at once, and no pure kind explains them all.",
        "Mend what the findings show about how the data was recorded, and diagnose again. If differences "
        "remain, personalise (Ditto, local fine-tuning).",
    ),
    "covariate": (
        "The test features differ from the training features; no change in how features map to labels was "
        "seen.",
        "Weight the training rows by importance, and check that they cover the test features.",
    ),
    "prior": (
        "The label shares differ between the two sets, and no label was seen to look different.",
        "Estimate the test shares (BBSE, or EM on calibrated outputs) and adjust the predictions.",
    ),
    "concept": (
        "The same features get other labels in the test set.",
        "Check the labelling rules, and train again on labels that follow the new ones.",
    ),
    "concept-features": (
        "The same label looks different in the test set, while the label shares agree.",
        "Use domain adaptation, or augment the training data towards the new look.",
    ),
}
