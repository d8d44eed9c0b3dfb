-- The price of an Asian call option by Monte Carlo. Each path lives in registers, so nothing but the answer is written,
-- and the sums are exact, so the price has the same bits on any device and any number of threads.
local exp = require("tombola.math").exp
local random = require "tombola.random"

op "option_price" {
  doc = "Prices a call on the mean of a stock's prices at evenly spaced dates, under Black and Scholes's model.",
  generator("gen"),
  output("out", f64, { 2 }, { doc = "The price, and its standard error." }),
  scalar("paths", i64, { min = 2 }),
  scalar("steps", i64, { min = 1, doc = "How many dates. With one, this is a European call." }),
  scalar("spot", f32, { default = 100, above = 0, finite = true }),
  scalar("strike", f32, { default = 100, min = 0, finite = true }),
  scalar("rate", f32, { default = 0.05, finite = true, doc = "Of interest, a year." }),
  scalar("volatility", f32, { default = 0.2, min = 0, finite = true, doc = "Over a year." }),
  scalar("years", f32, { default = 1, above = 0, finite = true }),

  body = function(a)
    local interval = a.years / f32(a.steps)
    local drift, shock = (a.rate - a.volatility * a.volatility / 2) * interval, a.volatility * sqrt(interval)
    local discount = exp(-a.rate * a.years)
    local total, squares = sum(f32), sum(f32)

    for _, source in random.elements(a.gen, a.paths) do
      local growth, prices = f32(0), f32(0)
      for _ in range(a.steps) do
        growth = growth + fma(shock, source:normal(f32), drift)
        prices = prices + exp(growth)
      end
      local payoff = discount * max(0, a.spot * prices / f32(a.steps) - a.strike)
      total:add(payoff)
      squares:add(payoff * payoff)
    end

    for _ in elements(1) do
      local paths = f64(a.paths)
      local mean = f64(total:get()) / paths
      a.out[0] = mean
      a.out[1] = sqrt(max(0, f64(squares:get()) / paths - mean * mean) / (paths - 1))
    end
  end,
}
