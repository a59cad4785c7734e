# Rscript tests/reference/mixed.R > tests/reference/mixed.json
suppressMessages({library(mgcv); library(nlme)})
set.seed(1)
g <- rep(1:80, sample(3:9, 80, TRUE))
n <- length(g)
d <- data.frame(g = g, x = round(runif(n), 3), w = round(rnorm(80), 2)[g])
eta <- d$x + d$w / 2 + rnorm(80, sd = 0.8)[g]
d$y <- round(rnorm(n, eta, exp(d$x - 1)), 3)
d$class <- max.col(cbind(0, eta - 0.5, rnorm(80)[g]) - log(-log(matrix(runif(3 * n), n)))) - 1
d$share <- round(rbeta(n, 15 * plogis(eta - 0.5), 15 * plogis(0.5 - eta)), 4)
d$time <- ceiling(100 * rexp(n) / exp(eta))
d$event <- as.numeric(runif(n) < 0.75)
list_of <- function(x) paste0("[", paste(format(as.numeric(x), digits = 10, trim = TRUE), collapse = ", "), "]")
fields <- function(x) paste0("{", paste0('"', names(x), '": ', x, collapse = ",\n"), "}")
numbers <- function(...) fields(sapply(list(...), list_of))
rows <- do.call(numbers, d)
d$g <- factor(d$g)
by_mgcv <- function(formula, family) {
  m <- gam(formula, family, d, method = "REML")
  own <- !startsWith(names(coef(m)), "s")
  numbers(estimate = coef(m)[own], se = sqrt(diag(vcov(m)))[own], sd = m$sp^-0.5)
}
m <- lme(y ~ x + w, d, ~ 1 | g, weights = varExp(form = ~x))
cox <- gam(time ~ x + w + s(g, bs = "re"), cox.ph, d, weights = event, method = "REML")
cat(fields(c(
  rows = rows,
  gaussian = numbers(estimate = fixef(m), se = sqrt(diag(vcov(m))), sd = sqrt(getVarCov(m)[1])),
  multinomial = by_mgcv(list(class ~ x + w + s(g, bs = "re"), ~ x + w + s(g, bs = "re")), multinom(K = 2)),
  beta = by_mgcv(share ~ x + w + s(g, bs = "re"), betar),
  cox = numbers(estimate = coef(cox)[1:2], se = sqrt(diag(vcov(cox)))[1:2], sd = cox$sp^-0.5)
)), "\n", sep = "")
