"""Every metric and term of the page, in plain words."""

from uqtrain.metrics import METRICS

TERMS = {
    "Row, case": "One line of the table, or one image. With several findings, each finding of a case is judged apart.",
    "Training rows": "What a model learns from. Only the training loss is measured on them.",
    "Validation rows": "Rows kept from training, on which the model and threshold are chosen. Having been chosen on "
    "them, the winner looks a little better there than it is.",
    "Test rows": "Rows kept from training and from the choice. Their figures are the ones to quote. Without a "
    "test set, every row is one in turn, and is judged by a choice that was made without it.",
    "Seed": "One training of each configuration, with other validation rows and other random starting points.",
    "Fold, repeat": "Cross-validation divides the patients into folds, or by site, and each seed holds out one fold. "
    "A repeat holds out every fold once, and its figures are of all their rows together.",
    "Mean, pooled": "A mean averages each seed's own figure, or with folds each repeat's. A pooled figure adds up "
    "all their counts first, so that one with few errors weighs less. A figure is a mean unless it says pooled.",
    "95% interval": "In brackets: the range in which the true figure probably lies, allowing for chance both in the "
    "patients and in the seeds. It holds for new cases like these, and not for another hospital.",
    "SD": "The standard deviation: how much a figure varies from seed to seed, or from repeat to repeat.",
    "Configuration": "A kind of model with particular settings.",
    "Baseline": "A standard model whose settings are not searched, which the winner ought to beat.",
    "Blend": "A weighted mean of several models' probabilities.",
    "Score": "How unsure the model is of a case. Entropy is 0 if it gives one class all the probability, and greatest "
    "if it gives all classes the same. Mutual information is how far the members of an ensemble disagree.",
    "Threshold": "A case is referred to a person if its score is at least this. Such a case is also called flagged "
    "or uncertain, and any other is kept or certain.",
    "Cut": "The probability above which the positive class, or a finding, is predicted. Without one, the most "
    "probable class is. The score is measured from the cut.",
    "Risk": "Of a case, its probability of the positive class or of a finding. Of a rule, the share of the kept cases "
    "that are wrong, on which a certificate is a bound.",
    "Triage": "Two limits on the risk. A case is ruled out below one, ruled in above the other, and referred between "
    "them. Sensitivity and NPV then judge the rule-out alone, and specificity and precision the rule-in.",
    "Guard": "A separate check that refers a case if it is unlike the training rows. Only the figures that name it "
    "count its referrals.",
    "Net benefit": "The share of cases rightly acted on, less the share wrongly acted on times the odds of the risk "
    "from which you act.",
    "Prediction set": "The classes that the model cannot rule out for a case. Smaller sets are more useful.",
    "p (Holm)": "The chance of so large a difference if two models were equal, corrected for several comparisons.",
    "P(improvement)": "The share of seeds, or of repeats, in which the winner is the better of the two.",
}

_METRICS = {
    "missed": "The share of all cases that are wrong and not referred. Lower is better.",
    "usen": "Uncertainty sensitivity: of the cases that the model gets wrong, the share that it refers.",
    "coverage": "The share of cases that the model answers itself. The rest are referred.",
    "uacc": "Uncertainty accuracy: the share of cases that are right and kept, or wrong and referred. Referring "
    "nothing makes it equal to the accuracy, so never read it alone.",
    "uspe": "Uncertainty specificity: of the cases that the model gets right, the share that it keeps.",
    "upre": "Uncertainty precision: of the referred cases, the share that the model had wrong.",
    "uf1": "The harmonic mean of UPre and USen, which is high only if both are.",
    "rcc": "Of the kept cases, the share that are right.",
    "riu": "Another name for UPre.",
    "tc": "TC: how many cases of a seed, or of a repeat, are right and kept.",
    "tu": "TU: how many are wrong and referred. These errors are caught.",
    "fc": "FC: how many are wrong and kept. These errors are missed.",
    "fu": "FU: how many are right and referred. These referrals are needless.",
    "uauroc": "The chance that a wrong answer has a higher score than a right one. 0.5 is chance, and 1 is perfect.",
    "aurc": "The error rate among kept cases, averaged over every share that could be kept. Lower is better.",
    "augrc": "Missed, averaged over every share that could be kept. It needs no threshold, and lower is better.",
    "accuracy": "The share of all cases, referred or not, in which the model names the right class.",
    "balanced_accuracy": "The accuracy within each class, averaged, so that rare and common classes count alike.",
    "sensitivity": "Of the cases that have the positive class, the share that the model finds. Also called recall. "
    "With more classes or findings it is their mean, as are the next six.",
    "specificity": "Of the cases that do not have the positive class, the share that the model rules out.",
    "precision": "Of the cases called positive, the share that are. Also called the positive predictive value.",
    "npv": "Negative predictive value: of the cases called negative, the share that are.",
    "f1": "The harmonic mean of precision and sensitivity.",
    "auroc": "The area under the ROC curve: the chance that a positive case is given a higher probability than a "
    "negative one. 0.5 is chance, and 1 is perfect.",
    "auprc": "The area under the precision-recall curve. Chance gives the share of cases that are positive.",
    "kept_sensitivity": "Sensitivity among the kept cases alone.",
    "kept_specificity": "Specificity among the kept cases alone.",
    "mcc": "Matthews' correlation between the predicted and the true classes. 0 is chance, and 1 is perfect.",
    "ece": "Expected calibration error: the mean gap between how sure the model says it is and how often it is right. "
    "Lower is better.",
    "brier": "The mean squared distance of the probabilities from the truth. Lower is better.",
    "nll": "Negative log-likelihood: a penalty that grows as the true class gets less probability. Lower is better.",
    "entropy_correct": "The mean entropy of the right answers, which should be low.",
    "entropy_incorrect": "The mean entropy of the wrong answers, which should be high.",
    "aleatoric": "The part of the entropy that the members of a model agree on: the case itself is ambiguous.",
    "epistemic": "The part of the entropy that comes from their disagreement, which more data might lessen.",
    "calibration_slope": "Whether the risks are spread as widely as they should be, which gives 1. Below 1 they are "
    "too extreme, and above 1 too timid. It is undefined if the risks part the two classes completely.",
    "calibration_intercept": "What must be added to the log odds for the risks to be right on average, with the slope "
    "held at 1. It is best at 0. Above 0 the risks are too low, and below 0 too high.",
    "observed_expected": "Observed over expected: the share of cases that have the positive class, divided by the mean "
    "risk. It is best at 1. Above 1 the risks are too low, and below 1 too high.",
    "overlooked": "The share of all cases that are positive, called negative and not referred. Lower is better.",
    "false_alarms": "The share of all cases that are negative, called positive and not referred. With Overlooked it "
    "makes up Missed.",
}

FIGURES = {
    "Missed per 1,000": "Of 1,000 cases, how many are wrong and not referred. Lower is better.",
    "Referred per 1,000": "Of 1,000 cases, how many go to a person, because the model is not sure enough of them.",
    "PPV": "Positive predictive value: of the cases called positive, the share that are.",
    "Referred": "The share of cases that go to a person, because the model is not sure enough of them.",
    "Ruled out": "The share of cases whose risk is below the low limit. Of several findings, all their risks.",
    "Ruled in": "The share of cases that are not referred, and have a risk above the high limit.",
    "Overlooked per 1,000": "Of 1,000 cases, how many are positive, called negative and not referred.",
    "False alarms per 1,000": "Of 1,000 cases, how many are negative, called positive and not referred.",
    "Unfamiliar": "The share of cases that the guard finds unlike the training rows.",
    "Referred, with the guard": "The share of cases that are uncertain or unfamiliar.",
    "Missed per 1,000, with the guard": "Of 1,000 cases, how many are wrong, and neither uncertain nor unfamiliar.",
    "USen, pooled": "USen from the errors of all seeds together. A requirement on USen is judged by this.",
} | {METRICS[name].title: text for name, text in _METRICS.items()}
