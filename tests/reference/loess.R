# Writes loess.json: the answers of loess(surface = "direct") on a generated table. Run from this folder.
set.seed(4)
n <- 300
rows <- function(n, reach = 1) data.frame(
  a = round(reach * runif(n) - (reach - 1) / 2, 4), b = round(reach * rlnorm(n), 3),
  c = round(reach * rnorm(n, sd = 40), 2), e = round(runif(n, 1990, 2020), 2), tied = sample(25, n, TRUE)
)
d <- rows(n)
d$y <- round(sin(6 * d$a) + log(d$b) + d$a * d$c / 40 + d$tied / 10 + rt(n, 3) / 3, 4)
d$w <- round(runif(n, 0.2, 3), 2)
new <- rows(15, reach = 1.5)

case <- function(x, span, degree = 2, weighted = FALSE, robust = FALSE) {
  w <- if (weighted) d$w else rep(1, n)
  fit <- loess(reformulate(x, "y"), d[c(x, "y")], weights = w, span = span, degree = degree,
               family = if (robust) "symmetric" else "gaussian", surface = "direct")
  answer <- predict(fit, new, se = TRUE)
  spec <- list(x = I(x), span = span, degree = degree, robust = robust)
  if (weighted) spec$weights <- "w"
  list(
    spec = spec, edf = fit$trace.hat, deviance = sum(w * residuals(fit)^2), sigma = fit$s, df = answer$df,
    prediction = unname(predict(fit, new)),
    # With se = TRUE, R drops the prior weights of a robust fit and so contradicts its own fitted values.
    se_over_sigma = if (weighted && robust) I(list()) else unname(answer$se.fit) / fit$s
  )
}
cases <- list(
  case("a", 0.29), case("a", 0.1, 1), case("a", 0.4, 0), case("a", 1), case("a", 2.5),
  case("b", 0.3, weighted = TRUE), case("tied", 0.3), case("tied", 0.5, 1, weighted = TRUE, robust = TRUE),
  case("b", 0.5, robust = TRUE), case(c("a", "b"), 0.4), case(c("a", "tied"), 3, 1),
  case(c("a", "c"), 0.6, robust = TRUE), case(c("a", "b", "c"), 0.5, 1, weighted = TRUE),
  case(c("a", "b", "c"), 1.5), case(c("a", "b", "c", "e"), 0.75), case(c("a", "b", "c", "e"), 0.2, 0)
)
jsonlite::write_json(list(data = d, new = new, cases = cases), "loess.json",
                     dataframe = "columns", auto_unbox = TRUE, digits = I(13))
