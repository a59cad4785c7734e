# Writes effects.json: mgcv's term effects, a contrast and concurvity, and glm's diagnostics, on generated rows.
library(mgcv)
set.seed(8)
n <- 250
d <- data.frame(
  x = round(runif(n, 1, 9), 2), month = sample(1:12, n, TRUE),
  g = factor(sample(c("a", "b", "c"), n, TRUE)), site = factor(sample(letters[16:23], n, TRUE))
)
d$z <- round(d$x / 4 + rnorm(n), 2)
signal <- with(d, sin(x) + z^2 / 6 + (g == "b") * cos(x) / 2 + sin(month / 2) / 2 + rnorm(8, sd = 0.4)[site])
d$y <- round(signal + rnorm(n, sd = 0.4), 3)
d$count <- rpois(n, exp(signal / 2))
d$won <- rbinom(n, 1, plogis(2 * signal - 1.5))

at <- list(x = c(1.5, 4, 6, 8.8), z = c(-0.5, 1, 3), month = c(1, 5.5, 12), g = levels(d$g), site = levels(d$site))
grid <- function(axes) {  # the last axis changes fastest
  cells <- d[rep(1, prod(lengths(at[axes]))), ]
  cells[axes] <- expand.grid(at[rev(axes)])[axes]
  cells
}
case <- function(ours, theirs, family, terms) {
  fit <- gam(theirs, family, d, method = "REML", knots = list(month = c(1, 13)))
  effects <- Map(function(label, axes) {
    found <- predict(fit, grid(axes), type = "terms", se.fit = TRUE)
    own <- colnames(found$fit) %in% c(label, paste0(label, at$g))
    list(estimate = rowSums(found$fit[, own, drop = FALSE]), se = rowSums(found$se.fit[, own, drop = FALSE]))
  }, names(terms), terms)
  rows <- predict(fit, transform(d[c(1, 1), ], x = c(6, 4)), type = "lpmatrix")
  contrast <- rows[1, ] - rows[2, ]
  list(
    formula = ours, family = family, effects = effects,
    contrast = c(sum(contrast * coef(fit)), sqrt(contrast %*% vcov(fit) %*% contrast))
  )
}
cases <- list(
  case("y ~ s(x, k=10) + s(z, k=6) + s(month, period=12, k=6) + g + re(site)",
    y ~ s(x, bs = "cr") + s(z, bs = "cr", k = 6) + s(month, bs = "cc", k = 6) + g + s(site, bs = "re"), "gaussian",
    list(`s(x)` = "x", `s(z)` = "z", `s(month)` = "month", g = "g", `s(site)` = "site")),
  case("y ~ s(x, by=g, k=8)", y ~ g + s(x, by = g, bs = "cr", k = 8), "gaussian", list(`s(x):g` = c("g", "x"))),
  case("count ~ te(x, z, k=5)", count ~ te(x, z), "poisson", list(`te(x,z)` = c("x", "z"))),
  case("won ~ s(log(x), k=8) + z", won ~ s(log(x), bs = "cr", k = 8) + z, "binomial", list(`s(log(x))` = "x"))
)

smooth <- gam(y ~ s(x, bs = "cr") + s(z, bs = "cr", k = 6) + g, data = d, method = "REML")
counts <- glm(count ~ x + z + g, poisson, d, control = list(epsilon = 1e-14))
pearson <- residuals(counts, "pearson")
worst <- order(-cooks.distance(counts))[1:10]
jsonlite::write_json(list(
  data = as.list(d), at = at, cases = cases,
  concurvity = lapply(as.data.frame(t(concurvity(smooth)[c("observed", "worst"), -1])), identity),
  glm = list(
    rows = worst, cooks_distance = cooks.distance(counts)[worst], leverage = hatvalues(counts)[worst],
    dispersion = sum(pearson^2) / df.residual(counts), autocorrelation = acf(pearson, 10, plot = FALSE)$acf[-1]
  ),
  standardised = rstandard(lm(y ~ x + g, d, weights = month))[1:20]
), "effects.json", digits = I(10), auto_unbox = TRUE)
