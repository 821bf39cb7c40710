# glm.fit on every subset of the predictors. One CSV line: wall seconds, CPU seconds, then the
# inclusion under BIC weights and a uniform prior. Argument: a CSV file with the response first.
data <- as.matrix(read.csv(commandArgs(trailingOnly = TRUE)[1]))
y <- data[, 1]
x <- cbind(1, data[, -1])
models <- cbind(TRUE, as.matrix(expand.grid(rep(list(c(FALSE, TRUE)), ncol(x) - 1))))
family <- binomial()
bic <- numeric(nrow(models))
seconds <- system.time(
  for (m in seq_len(nrow(models))) {
    fit <- glm.fit(x[, models[m, ], drop = FALSE], y, family = family)
    bic[m] <- fit$deviance + fit$rank * log(length(y))
  }
)
weights <- exp((min(bic) - bic) / 2)
inclusion <- colSums(models[, -1] * weights) / sum(weights)
cat(sprintf("%.15g", c(seconds[["elapsed"]], sum(seconds[1:2]), inclusion)), sep = ",")
cat("\n")
