# mgcv's side of agreement.py. Usage: Rscript agreement.R FOLDER
suppressMessages({library(mgcv); library(jsonlite)})
folder <- commandArgs(TRUE)[1]
families <- list(gaussian = gaussian, binomial = binomial, poisson = poisson, quasi_poisson = quasipoisson,
                 gamma = function() Gamma("log"), negative_binomial = nb, tweedie = tw)

# The smoothing parameters at which our linear predictor solves mgcv's penalised score equations.
implied_sp <- function(setup, family, eta) {
  ridge <- diag(1e-6, ncol(setup$X))[-1, ]  # random intercepts overlap the intercept
  beta <- qr.solve(rbind(setup$X, ridge), c(eta - setup$offset, 0 * ridge[, 1]), tol = 1e-12)
  mu <- family$linkinv(eta)
  score <- crossprod(setup$X, setup$w * (setup$y - mu) * family$mu.eta(eta) / family$variance(mu))
  pulls <- mapply(function(S, first) {
    own <- first - 1 + seq_len(ncol(S))
    replace(0 * beta, own, S %*% beta[own])
  }, setup$S, setup$off)
  lengths <- sqrt(colSums(pulls^2))
  sp <- as.vector(qr.solve(sweep(pulls, 2, lengths, "/"), score, tol = 1e-12)) / lengths
  ifelse(sp > 0, pmin(sp, 1e10), 1e10)
}

for (case in read_json(file.path(folder, "cases.json"))) {
  d <- read.csv(file.path(folder, paste0(case$name, ".csv")), stringsAsFactors = TRUE)
  model <- function(...) suppressWarnings(gam(
    as.formula(case$formula), families[[case$family]](), d, weights = w, method = case$method,
    knots = list(hour = min(d$hour) + seq(0, 24, length = 8)), ...))
  answer <- tryCatch({
    m <- model()
    p <- predict(m, se.fit = TRUE)
    agrees <- max(abs(d$our_eta - p$fit) / p$se.fit) < 0.1 && max(abs(d$our_se / p$se.fit - 1)) < 0.05
    found <- list(agrees = agrees, edf = sum(m$edf), apart = max(abs(d$our_eta - p$fit) / p$se.fit))
    if (!agrees) {
      family <- switch(case$family, negative_binomial = negbin(case$parameter),
                       tweedie = Tweedie(case$parameter, "log"), m$family)
      at_ours <- model(sp = implied_sp(model(fit = FALSE), family, d$our_eta))
      found$still_apart <- max(abs(d$our_eta - predict(at_ours)) / p$se.fit)
      found$worse_by <- unname(at_ours$gcv.ubre - m$gcv.ubre)
    }
    found
  }, error = function(e) list(error = conditionMessage(e)))
  write_json(answer, file.path(folder, paste0(case$name, ".json")), digits = NA, auto_unbox = TRUE)
}
