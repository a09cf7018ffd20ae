# Fit additive P-splines with mgcv. Writes the seconds taken, then the fitted values.
# Usage: Rscript bam.R DATA RESULT ROWS INPUTS FUNCTIONS THREADS
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- setNames(as.list(as.integer(arguments[3:6])), c("rows", "inputs", "functions", "threads"))

values <- readBin(arguments[1], "double", sizes$rows * (sizes$inputs + 1))
data <- as.data.frame(matrix(values, nrow = sizes$rows, byrow = TRUE))
inputs <- paste0("x", seq_len(sizes$inputs))
names(data) <- c(inputs, "y")
formula <- reformulate(sprintf("s(%s, bs = 'ps', k = %d)", inputs, sizes$functions), "y")

time <- system.time(model <- bam(formula, data = data, discrete = TRUE, nthreads = sizes$threads))
writeBin(c(time[["elapsed"]], as.numeric(fitted(model))), arguments[2])
