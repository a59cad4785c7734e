# Writes smoothing_spline.json: the answers of smooth.spline and mgcv on a generated table. Run from this folder.
library(mgcv)
set.seed(12)
n <- 150
d <- data.frame(x = sample(round(rlnorm(40, 1, 0.6), 2), n, TRUE), w = round(runif(n, 0.3, 3), 2))
d$y <- round(sin(d$x) + rnorm(n, sd = 0.4), 4)
d$ones <- 1
distinct <- length(unique(d$x))
at <- seq(min(d$x) - 1, max(d$x) + 1, length.out = 25)

by_mgcv <- function(criterion, weights) {
  d$chosen <- d[[weights]]
  fit <- gam(y ~ s(x, bs = "cr", k = distinct), data = d, weights = chosen,
             method = c(reml = "REML", gcv = "GCV.Cp")[[criterion]])
  band <- predict(fit, data.frame(x = at), se.fit = TRUE)
  list(spec = list(criterion = criterion, weights = weights), edf = sum(fit$edf), deviance = deviance(fit),
       prediction = c(band$fit), se = c(band$se.fit))
}
by_smooth_spline <- function(spec, ...) {
  fit <- smooth.spline(d$x, d$y, all.knots = TRUE, control.spar = list(tol = 1e-8, eps = 1e-10), ...)
  list(spec = spec, edf = fit$df, deviance = sum((d$y - predict(fit, d$x)$y)^2), prediction = predict(fit, at)$y)
}
jsonlite::write_json(list(
  data = as.list(d), at = at,
  mgcv = list(by_mgcv("reml", "ones"), by_mgcv("reml", "w"), by_mgcv("gcv", "w")),
  smooth_spline = list(
    by_smooth_spline(list(df = 7), df = 7),
    by_smooth_spline(list(lambda = 0.5), lambda = 0.5 / diff(range(d$x))^3),
    by_smooth_spline(list(criterion = "gcv"))
  )
), "smoothing_spline.json", digits = 10, auto_unbox = TRUE)
