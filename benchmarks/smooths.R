# The peers of smooths.py: Rscript smooths.R gam|arima IN.csv OUT.csv [FORMULA]
args <- commandArgs(TRUE)
rows <- read.csv(args[2])

if (args[1] == "gam") {
  suppressMessages(library(mgcv))
  one <- function(own) {
    seconds <- system.time(model <- gam(as.formula(args[4]), data = own, method = "REML"))
    found <- predict(model, se.fit = TRUE, unconditional = TRUE)
    half <- qnorm(0.975) * found$se.fit
    data.frame(mean = found$fit, lower = found$fit - half, upper = found$fit + half,
               seconds = seconds[[1]] + seconds[[2]])
  }
  invisible(one(head(rows, 200)))  # loads what a fit needs
  found <- do.call(rbind, lapply(split(rows, rows$set), one))
} else {
  model <- arima(ts(log(rows$passengers), frequency = 12), c(0, 1, 1), c(0, 1, 1))
  ahead <- lapply(predict(model, n.ahead = 24), as.numeric)
  half <- qnorm(0.975) * ahead$se
  found <- data.frame(mean = ahead$pred, lower = ahead$pred - half, upper = ahead$pred + half)
}
write.csv(found, args[3], row.names = FALSE)
