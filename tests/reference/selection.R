# Writes selection.json: cross-validation by hand in R, on a generated table. Run from this folder.
library(splines)
set.seed(5)
n <- 120
d <- data.frame(x = round(runif(n, 0, 6), 3), g = sample(c("a", "b", "c"), n, TRUE), fold = sample(rep(1:4, 30)))
d$w <- round(runif(n, 0.5, 2), 2)
d$years <- round(runif(n, 1, 3), 1)
d$y <- round(sin(d$x) + (d$g == "b") + rnorm(n, sd = 0.4), 4)
d$hit <- rbinom(n, 1, plogis(sin(d$x)))
d$count <- rnbinom(n, mu = d$years * exp(1 + sin(d$x)), size = 3)
d$amount <- round(rgamma(n, 3, 3 / exp(sin(d$x))), 4)
tight <- glm.control(1e-13, 100)

# `losses(train, test)` gives each test row's loss.
case <- function(spec, losses, folds = d$fold, weights = rep(1, n)) {
  loss <- numeric(n)
  for (k in unique(folds)) loss[folds == k] <- losses(d[folds != k, ], d[folds == k, ])
  list(
    spec = spec, folds = if (anyDuplicated(folds)) list(column = "fold") else "loo",
    score = weighted.mean(loss, weights),
    se = if (all(weights == 1)) sd(tapply(loss, folds, mean)) / sqrt(length(unique(folds))) else NA
  )
}
squared <- function(formula) function(train, test) (test$y - predict(lm(formula, train), test))^2
weighted <- function(train, test) (test$y - predict(lm(y ~ poly(x, 4), train, weights = w), test))^2
deviance_of <- function(formula, family) function(train, test) {
  mu <- predict(glm(formula, family, train, control = tight), test, type = "response")
  family$dev.resids(test[[all.vars(formula)[1]]], mu, 1)
}
gam <- function(formula, ...) list(method = "gam", formula = formula, ...)
quartic <- list(method = "polynomial", y = "y", x = "x", degree = 4)
cases <- list(
  case(quartic, squared(y ~ poly(x, 4))),
  case(quartic, squared(y ~ poly(x, 4)), 1:n),
  case(c(quartic, weights = "w"), weighted, weights = d$w),
  case(c(quartic, weights = "w"), weighted, 1:n, d$w),
  case(gam("y ~ ns(x, 5) + g"), squared(y ~ ns(x, 5) + g)),
  case(gam("hit ~ ns(x, 3)", family = "binomial"), deviance_of(hit ~ ns(x, 3), binomial())),
  case(
    gam("count ~ ns(x, 3) + offset(log(years))", family = "poisson"),
    deviance_of(count ~ ns(x, 3) + offset(log(years)), poisson())
  ),
  case(gam("amount ~ ns(x, 3)", family = "gamma"), deviance_of(amount ~ ns(x, 3), Gamma("log"))),
  case(list(method = "loess", y = "y", x = "x", span = 0.5), function(train, test) {
    (test$y - predict(loess(y ~ x, train, span = 0.5, surface = "direct"), test))^2
  })
)
jsonlite::write_json(
  list(data = as.list(d), cases = cases), "selection.json", auto_unbox = TRUE, digits = NA, na = "null"
)
