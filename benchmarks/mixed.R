# lme4's side of mixed.py and mixed_errors.py. It prints one line of numbers.
# Arguments: a task, a CSV file and a formula of a binomial model.
#   glmer, glmmTMB   the CPU seconds of one fit with its summary, after a first fit
#   subsets          the CPU seconds of glmer on every subset of the fixed terms
#   estimates        the slope of x and the group sd by Laplace's method, and then on 25 nodes
arguments <- commandArgs(trailingOnly = TRUE)
task <- arguments[1]
data <- read.csv(arguments[2], stringsAsFactors = TRUE)
formula <- as.formula(arguments[3])
suppressMessages(library(lme4))
seconds <- function(work) sum(system.time(suppressMessages(work))[1:2])

if (task == "subsets") {
  terms <- attr(terms(nobars(formula)), "term.labels")
  models <- expand.grid(rep(list(c(FALSE, TRUE)), length(terms)))
  found <- seconds(for (m in seq_len(nrow(models))) {
    BIC(glmer(reformulate(c(terms[unlist(models[m, ])], "(1 | g)"), "y"), data, binomial))
  })
} else if (task == "estimates") {
  found <- sapply(c(1, 25), function(nodes) {
    fit <- suppressMessages(glmer(formula, data, binomial, nAGQ = nodes))
    c(fixef(fit)[["x"]], getME(fit, "theta"))
  })
} else if (task == "glmer") {
  invisible(glmer(cbind(incidence, size - incidence) ~ (1 | herd), cbpp, binomial))
  found <- seconds(summary(glmer(formula, data, binomial)))
} else if (requireNamespace("glmmTMB", quietly = TRUE)) {
  invisible(glmmTMB::glmmTMB(cbind(incidence, size - incidence) ~ (1 | herd), cbpp, binomial))
  found <- seconds(summary(glmmTMB::glmmTMB(formula, data, binomial)))
} else {
  found <- NaN
}
cat(found, "\n")
