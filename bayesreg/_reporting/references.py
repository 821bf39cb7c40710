"""The works that a methods paragraph can cite."""

from dataclasses import dataclass, field

_JASA = "Journal of the American Statistical Association"
_ANNALS = "The Annals of Statistics"

# By the words that cite each in a sentence.
REFERENCES = {
    "Abril-Pla et al., 2023": (
        "Abril-Pla, O., Andreani, V., Carroll, C., et al. (2023). PyMC: a modern, and "
        "comprehensive probabilistic programming framework in Python. PeerJ Computer Science, 9, "
        "e1516."
    ),
    "Barbieri and Berger, 2004": (
        "Barbieri, M. M. and Berger, J. O. (2004). Optimal predictive model selection. "
        f"{_ANNALS}, 32, 870–897."
    ),
    "Bayarri et al., 2012": (
        "Bayarri, M. J., Berger, J. O., Forte, A. and García-Donato, G. (2012). Criteria for "
        f"Bayesian model choice with application to variable selection. {_ANNALS}, 40, 1550–1577."
    ),
    "Doppelhofer and Weeks, 2009": (
        "Doppelhofer, G. and Weeks, M. (2009). Jointness of growth determinants. Journal of "
        "Applied Econometrics, 24, 209–244."
    ),
    "Gelman, 2006": (
        "Gelman, A. (2006). Prior distributions for variance parameters in hierarchical models. "
        "Bayesian Analysis, 1, 515–534."
    ),
    "Gelman et al., 2019": (
        "Gelman, A., Goodrich, B., Gabry, J. and Vehtari, A. (2019). R-squared for Bayesian "
        "regression models. The American Statistician, 73, 307–309."
    ),
    "George, 2010": (
        "George, E. I. (2010). Dilution priors: compensating for model space redundancy. In "
        "Borrowing Strength: Theory Powering Applications, IMS Collections, 6, 158–165."
    ),
    "Higgins and Thompson, 2002": (
        "Higgins, J. P. T. and Thompson, S. G. (2002). Quantifying heterogeneity in a "
        "meta-analysis. Statistics in Medicine, 21, 1539–1558."
    ),
    "Hoeting et al., 1999": (
        "Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model "
        "averaging: a tutorial. Statistical Science, 14, 382–417."
    ),
    "Klugkist and Hoijtink, 2007": (
        "Klugkist, I. and Hoijtink, H. (2007). The Bayes factor for inequality and about equality "
        "constrained models. Computational Statistics & Data Analysis, 51, 6367–6379."
    ),
    "Liang et al., 2008": (
        "Liang, F., Paulo, R., Molina, G., Clyde, M. A. and Berger, J. O. (2008). Mixtures of g "
        f"priors for Bayesian variable selection. {_JASA}, 103, 410–423."
    ),
    "Martin et al., 2026": (
        "Martin, O. A., Abril-Pla, O., Deklerk, J., Axen, S. D., Carroll, C., Hartikainen, A. and "
        "Vehtari, A. (2026). ArviZ: a modular and flexible library for exploratory analysis of "
        "Bayesian models. Journal of Open Source Software, 11(119), 9889."
    ),
    "McCullagh, 1980": (
        "McCullagh, P. (1980). Regression models for ordinal data. Journal of the Royal "
        "Statistical Society, Series B, 42, 109–142."
    ),
    "Rouder et al., 2012": (
        "Rouder, J. N., Morey, R. D., Speckman, P. L. and Province, J. M. (2012). Default Bayes "
        "factors for ANOVA designs. Journal of Mathematical Psychology, 56, 356–374."
    ),
    "Schwarz, 1978": (
        f"Schwarz, G. (1978). Estimating the dimension of a model. {_ANNALS}, 6, 461–464."
    ),
    "Scott and Berger, 2010": (
        "Scott, J. G. and Berger, J. O. (2010). Bayes and empirical-Bayes multiplicity adjustment "
        f"in the variable-selection problem. {_ANNALS}, 38, 2587–2619."
    ),
    "Talts et al., 2018": (
        "Talts, S., Betancourt, M., Simpson, D., Vehtari, A. and Gelman, A. (2018). Validating "
        "Bayesian inference algorithms with simulation-based calibration. arXiv:1804.06788."
    ),
    "Tsiatis, 1980": (
        "Tsiatis, A. A. (1980). A note on a goodness-of-fit test for the logistic regression "
        "model. Biometrika, 67, 250–251."
    ),
    "Vehtari et al., 2017": (
        "Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using "
        "leave-one-out cross-validation and WAIC. Statistics and Computing, 27, 1413–1432."
    ),
    "Vehtari et al., 2021": (
        "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Bürkner, P.-C. (2021). "
        "Rank-normalization, folding, and localization: an improved R-hat for assessing "
        "convergence of MCMC. Bayesian Analysis, 16, 667–718."
    ),
    "Wood, 2017": (
        "Wood, S. N. (2017). Generalized Additive Models: An Introduction with R, 2nd edition. "
        "Chapman and Hall/CRC."
    ),
    "Zellner, 1986": (
        "Zellner, A. (1986). On assessing prior distributions and Bayesian regression analysis "
        "with g-prior distributions. In Goel, P. K. and Zellner, A. (eds), Bayesian Inference and "
        "Decision Techniques, 233–243. North-Holland."
    ),
    "Zellner and Siow, 1980": (
        "Zellner, A. and Siow, A. (1980). Posterior odds ratios for selected regression "
        "hypotheses. In Bernardo, J. M., DeGroot, M. H., Lindley, D. V. and Smith, A. F. M. (eds), "
        "Bayesian Statistics, 585–603. Valencia University Press."
    ),
}


@dataclass(frozen=True)
class Citations:
    """Writes citations, and keeps the references of those that it has written."""

    references: set[str] = field(default_factory=set)

    def note(self, *works: str) -> None:
        """Keep works that some other text cites."""
        self.references.update(REFERENCES[work] for work in works)

    def __call__(self, *works: str) -> str:
        """Return, for example, "(Zellner, 1986)"."""
        self.note(*works)
        return f"({'; '.join(works)})"

    def by_name(self, work: str) -> str:
        """Return, for example, "Zellner (1986)"."""
        self.note(work)
        authors, _, year = work.rpartition(", ")
        return f"{authors} ({year})"
