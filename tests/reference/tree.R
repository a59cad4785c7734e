# Writes tree.json: rpart's answers on a generated table. Run from this folder.
library(rpart)
set.seed(11)
n <- 400
rows <- function(n) data.frame(
  a = round(runif(n), 3), b = round(rlnorm(n), 1), c = sample(5, n, TRUE), g = sample(letters[1:9], n, TRUE)
)
d <- rows(n)
d$y <- round(sin(6 * d$a) + log(d$b + 0.1) * (d$c > 2) + d$g %in% c("b", "e") + rnorm(n, sd = 0.6), 4)
d$w <- round(runif(n, 0.2, 3), 2)
new <- rows(60)

case <- function(x, cp, weighted = FALSE, min_split = 20, min_leaf = 7, max_depth = 30) {
  w <- if (weighted) d$w else rep(1, n)
  fit <- rpart(reformulate(x, "y"), d[c(x, "y")], weights = w, cp = cp, minsplit = min_split,
               minbucket = min_leaf, maxdepth = max_depth, xval = 0, maxsurrogate = 0, maxcompete = 0)
  spec <- list(x = I(x), cp = cp, min_split = min_split, min_leaf = min_leaf, max_depth = max_depth)
  if (weighted) spec$weights <- "w"
  list(
    spec = spec,
    deviance = sum(fit$frame$dev[fit$frame$var == "<leaf>"]),
    prediction = unname(predict(fit, new)),
    cp = unname(fit$cptable[, "CP"]),
    leaves = unname(fit$cptable[, "nsplit"]) + 1,
    relative_error = unname(fit$cptable[, "rel error"]),
    importance = as.list(fit$variable.importance / sum(fit$variable.importance))
  )
}
all <- c("a", "b", "c", "g")
cases <- list(
  case(all, 0.01), case(all, 0.003, weighted = TRUE), case("a", 0.005), case("g", 0.001),
  case(all, 0, max_depth = 3), case(all, 0.002, min_split = 60, min_leaf = 25)
)
jsonlite::write_json(list(data = as.list(d), new = as.list(new), cases = cases), "tree.json",
                     digits = 12, auto_unbox = TRUE)
