// Draws the charts and lists the quotes. User text enters the page only as text nodes, or through
// `escapeMarkup`, because plotly.js interprets some HTML tags in labels and tooltips.
"use strict";
(() => {
  const COLORS = { negative: "#b84c08", positive: "#1f6fb2", muted: "#8a929b" };
  const LINE_COLORS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"];
  const PAGE_SIZE = 20, MAX_DRIVERS = 15, MIN_LINES = 4, MAX_GRID_PRODUCTS = 12, MAX_GRID_THEMES = 20;
  const MIN_COUNT_FOR_PERCENT = 20, PRINT_WIDTH = 680;

  const query = (selector, root = document) => root.querySelector(selector);
  const data = JSON.parse(query("#chart-data").textContent);
  const quotes = JSON.parse(query("#quote-data").textContent).map(
    ([product, theme, stance, period, by, citation, segments]) => {
      const [winner, loser] = Array.isArray(stance) ? stance : [];
      const sentiment = winner !== undefined ? "comparison" : stance ? "positive" : "negative";
      const text = segments.join("").toLowerCase();
      return { product, theme, sentiment, winner, loser, period, by, citation, segments, text };
    },
  );
  for (const product of data.products) {
    product.themes = product.themes.map(([id, reviews, positive, negative, effect, low, high]) => (
      { id, reviews, positive, negative, effect, low, high }));
  }
  const form = query("#filters"), dialog = query("dialog");
  let isPrinting = false;

  const formatNumber = (value) => value.toLocaleString("en-US");
  const formatSigned = (value) => `${value < 0 ? "\u2212" : "+"}${Math.abs(value).toFixed(2)}`;
  const formatShare = (count, total) => `${formatNumber(count)} of ${formatNumber(total)}` +
    (total < MIN_COUNT_FOR_PERCENT ? "" : ` (${(100 * count / total).toFixed(count < total / 20 ? 1 : 0)}%)`);
  const escapeMarkup = (text) => text.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
  const getThemeName = (id) => data.themes[id]?.[0] ?? "";
  const getProductName = (id) => data.products[id].name ?? (data.products.length > 1 ? "All products" : "All reviews");
  const getEntityName = (name) => name || "the reviewed product";
  const getChartWidth = () => (isPrinting ? PRINT_WIDTH : query("#drivers").clientWidth);

  function formatLabel(text, maxLength = getChartWidth() < 500 ? 18 : 36) {
    const characters = [...text];
    return escapeMarkup(characters.length > maxLength ? `${characters.slice(0, maxLength - 1).join("")}\u2026` : text);
  }

  function createElement(tag, className, ...children) {
    const element = Object.assign(document.createElement(tag), { className });
    element.append(...children);
    return element;
  }

  function readFilters() {
    const { product, theme, sentiment, search } = Object.fromEntries(new FormData(form));
    return {
      product: Number(product),
      theme: theme ? Number(theme) : undefined,
      sentiment: sentiment || undefined,
      words: search.toLowerCase().split(/\s+/).filter(Boolean),
    };
  }

  // A selected theme is shown even if it is general.
  const selectThemes = (product, { theme }) => product.themes.filter(
    ({ id }) => (theme === undefined ? !data.themes[id][1] : id === theme));

  function isMatch(quote, { product, entity, periods, by, words = [], ...exact }) {
    return (product === undefined || product === data.allProducts || product === quote.product)
      && (entity === undefined || quote.winner === entity || quote.loser === entity)
      && (!periods || (quote.period !== null && periods[0] <= quote.period && quote.period <= periods[1]))
      && (!by || quote.by[by[0]] === by[1])
      && Object.entries(exact).every(([key, value]) => value === undefined || quote[key] === value)
      && words.every((word) => quote.text.includes(word));
  }

  function createQuote(quote) {
    const segments = quote.segments.map((text, index) => (index % 2 ? createElement("mark", "", text) : text));
    const verdict = { negative: "criticism", positive: "praise" }[quote.sentiment] ?? `prefers ${getEntityName(quote.winner)}`;
    const citation = createElement("cite", "", `${quote.citation} \u00b7 ${getThemeName(quote.theme)}, ${verdict}`);
    return createElement("blockquote", quote.sentiment, ...segments, " ", citation);
  }

  function listQuotes(root, filters) {
    const distinct = new Map();
    for (const quote of quotes) {
      const key = quote.citation + quote.text;
      if (!distinct.has(key) && isMatch(quote, filters)) distinct.set(key, quote);
    }
    const matches = [...distinct.values()], list = query(".list", root), more = query(".more", root);
    query(".status", root).textContent = `${formatNumber(matches.length)} ${matches.length === 1 ? "quote" : "quotes"}.` +
      (quotes.length < data.quoteCount
        ? ` This page holds a sample of ${formatNumber(quotes.length)} of the ${formatNumber(data.quoteCount)} opinions; aspects.csv and comparisons.csv have all.`
        : "");
    list.replaceChildren();
    more.onclick = () => {
      list.append(...matches.slice(list.children.length, list.children.length + PAGE_SIZE).map(createQuote));
      more.hidden = list.children.length === matches.length;
    };
    more.onclick();
  }

  function openQuotes(filters, count) {
    const { product, theme, sentiment, periods, winner, loser, entity } = filters;
    const subject = entity !== undefined ? `Comparisons of ${entity}`
      : winner !== undefined ? `${getEntityName(winner)} preferred to ${getEntityName(loser)}`
      : `${sentiment === "positive" ? "Praise" : "Criticism"} of ${getThemeName(theme)}`;
    const details = [subject, product && getProductName(product), periods && [...new Set(periods)].map((index) => data.periods[index]).join(" to ")];
    const total = count === undefined ? "" : `: ${formatNumber(count)} ${count === 1 ? "review" : "reviews"}`;
    query("h2", dialog).textContent = details.filter(Boolean).join(", ") + total;
    listQuotes(dialog, filters);
    dialog.showModal();
    dialog.scrollTop = 0;
  }

  // Each point's `customdata` is the arguments of `openQuotes`, in an object.
  function drawChart(id, traces, layout) {
    const chart = query(`#${id} .chart`), isEmpty = !traces.some((trace) => trace.y.length);
    query(`#${id} .empty`).hidden = !isEmpty;
    chart.hidden = isEmpty;
    Plotly.purge(chart);
    if (isEmpty) return;
    for (const axis of ["xaxis", "yaxis"]) layout[axis] = { automargin: true, fixedrange: true, gridcolor: "#eceef1", ...layout[axis] };
    Plotly.newPlot(chart, traces.map((trace) => ({ hoverinfo: "text", ...trace })), {
      width: getChartWidth(), margin: { l: 10, r: 10, t: 10, b: 10 }, showlegend: false, hovermode: "closest",
      font: { family: "system-ui, sans-serif", size: 12, color: "#1c2127" }, ...layout,
    }, { displayModeBar: false });
    chart.on("plotly_click", ({ points: [{ customdata }] }) => openQuotes(customdata.filters, customdata.count));
  }

  // Positions are indices, because two shortened labels can be equal.
  const buildLabelAxis = (labels) => ({
    tickvals: labels.map((_, index) => index), ticktext: labels, range: [labels.length - 0.5, -0.5],
    zeroline: false, showgrid: false, ticklabelstandoff: 6,
  });

  function drawIntervals(id, rows, title) {
    const traces = [["negative", (row) => row.high < 0], ["positive", (row) => row.low > 0], ["muted", (row) => row.low <= 0 && row.high >= 0]]
      .map(([kind, hasKind]) => {
        const points = rows.filter(hasKind), color = COLORS[kind];
        return {
          type: "scatter", mode: "markers", marker: { size: 10, color },
          x: points.map((row) => row.value), y: points.map((row) => rows.indexOf(row)),
          error_x: { array: points.map((row) => row.high - row.value), arrayminus: points.map((row) => row.value - row.low), color, width: 0 },
          hovertext: points.map((row) => `${escapeMarkup(row.name)}: ${formatSigned(row.value)} (${formatSigned(row.low)} to ${formatSigned(row.high)})<br>${row.detail}`),
          customdata: points.map(({ filters, count }) => ({ filters, count })),
        };
      });
    drawChart(id, traces, {
      height: 60 + 24 * rows.length,
      xaxis: { title: { text: title }, rangemode: "tozero" },
      yaxis: { ...buildLabelAxis(rows.map((row) => `${formatLabel(row.name)} ${row.suffix}`)), showgrid: true },
    });
  }

  function drawDrivers(filters) {
    // Themes arrive sorted by complaints, so the most criticized ones are kept.
    const themes = selectThemes(data.products[filters.product], filters).filter(({ effect }) => effect !== null);
    const rows = themes.slice(0, MAX_DRIVERS).sort((a, b) => a.effect - b.effect).map(({ id, negative, effect, low, high }) => ({
      name: getThemeName(id), suffix: `(${formatNumber(negative)}) <b>${formatSigned(effect)}</b>`,
      detail: `${formatNumber(negative)} reviews criticize it`, value: effect, low, high,
      filters: { product: filters.product, theme: id, sentiment: "negative" }, count: negative,
    }));
    drawIntervals("drivers", rows, `Difference in ${data.ratingUnit}`);
    query("#drivers .omitted").textContent = themes.length > rows.length ? `The ${rows.length} most criticized themes; summary.xlsx has all.` : "";
  }

  function drawRanking() {
    const hasGroups = data.ranking.some(({ group }) => group > 1);
    drawIntervals("ranking", data.ranking.map(({ group, entity, score, low, high, wins, losses }) => ({
      name: entity, suffix: `(${wins}:${losses}${hasGroups ? `, group ${group}` : ""})`,
      detail: `${wins} won, ${losses} lost`, value: score, low, high, filters: { entity },
    })), "Score");
  }

  function drawTrends(filters) {
    const product = data.products[filters.product], totals = product.periodTotals;
    const arrows = new Map(product.trends.map(([id, trend]) => [id, trend === "rising" ? "\u25b2 " : "\u25bc "]));
    const ids = selectThemes(product, filters).map(({ id }) => id).filter((id) => id in product.series);
    const flagged = [...arrows.keys()].filter((id) => ids.includes(id));
    const shown = [...new Set([...flagged, ...ids])].slice(0, Math.min(Math.max(flagged.length, MIN_LINES), LINE_COLORS.length));
    const filled = [...totals.keys()].filter((period) => totals[period] >= data.minPeriodReviews);
    const periods = [...totals.keys()].slice(filled[0], filled.at(-1) + 1);
    const traces = filled.length < 2 ? [] : shown.map((id, index) => {
      const counts = product.series[id];
      return {
        type: "scatter", mode: "lines+markers", name: (arrows.get(id) ?? "") + formatLabel(getThemeName(id)),
        line: { color: LINE_COLORS[index], width: arrows.has(id) ? 3 : 1.25 }, marker: { size: arrows.has(id) ? 7 : 5 },
        x: periods.map((period) => data.periods[period]),
        y: periods.map((period) => (filled.includes(period) ? counts[period] / totals[period] : null)),
        hovertext: periods.map((period) => `${escapeMarkup(getThemeName(id))}, ${data.periods[period]}<br>${formatShare(counts[period], totals[period])} reviews`),
        customdata: periods.map((period) => ({
          filters: { product: filters.product, theme: id, sentiment: "negative", periods: [period, period] }, count: counts[period],
        })),
      };
    });
    drawChart("trends", traces, {
      height: 360, showlegend: true, legend: { orientation: "h", y: 1, yanchor: "bottom" },
      xaxis: { type: "category", nticks: getChartWidth() < 500 ? 4 : 10, showgrid: false },
      yaxis: { tickformat: "~%", rangemode: "tozero" },
    });
  }

  function drawGrid(filters) {
    const sentiment = filters.sentiment === "positive" ? "positive" : "negative";
    query("#grid-verb").textContent = sentiment === "positive" ? "praise" : "criticize";
    const productIds = [...new Set([data.allProducts, filters.product, ...data.products.keys()])].slice(0, MAX_GRID_PRODUCTS + 1);
    const themes = selectThemes(data.products[filters.product], filters).filter((theme) => theme[sentiment])
      .sort((a, b) => b[sentiment] - a[sentiment]).slice(0, MAX_GRID_THEMES);
    const cells = themes.map(({ id }) => productIds.map((product) => {
      const { themes: rows, total } = data.products[product];
      // A rare theme's count is embedded only for the products whose first screen lists it.
      const count = rows.find((row) => row.id === id)?.[sentiment] ?? (id < data.maxThemes ? 0 : null);
      return { filters: { product, theme: id, sentiment }, count, total };
    }));
    const mapCells = (convert) => cells.map((row) => row.map((cell) => (cell.count === null ? null : convert(cell))));
    const gridWidth = 170 + 38 * productIds.length;
    drawChart("grid", [{
      type: "heatmap", x: [...productIds.keys()], y: [...themes.keys()], xgap: 2, ygap: 2, zmin: 0, hoverongaps: false,
      z: mapCells(({ count, total }) => count / total), customdata: cells,
      text: mapCells(({ count }) => formatNumber(count)), texttemplate: "%{text}", textfont: { size: 11 },
      hovertext: mapCells(({ filters: { product, theme }, count, total }) => (
        `${escapeMarkup(getProductName(product))}: ${escapeMarkup(getThemeName(theme))}<br>${formatShare(count, total)} reviews`)),
      colorscale: [[0, "#f8f9fa"], [1, COLORS[sentiment]]], colorbar: { thickness: 10, tickformat: "~%", outlinewidth: 0 },
    }], {
      height: (productIds.length > 1 ? 150 : 60) + 24 * themes.length,
      width: isPrinting ? Math.min(PRINT_WIDTH, 2 * gridWidth) : Math.max(gridWidth, Math.min(getChartWidth(), 2 * gridWidth)),
      xaxis: {
        ...buildLabelAxis(productIds.map((id) => `${formatLabel(getProductName(id), 20)} (${formatNumber(data.products[id].total)})`)),
        range: [-0.5, productIds.length - 0.5], side: "top", ticks: "", tickangle: productIds.length > 1 ? -45 : 0,
      },
      yaxis: { ...buildLabelAxis(themes.map(({ id }) => formatLabel(getThemeName(id)))), ticks: "" },
    });
  }

  function drawCompetitors(filters) {
    const rows = data.products[filters.product].rivals;
    const rivals = rows.map(([product, rival, mentions, wins, losses, winThemes, lossThemes]) => ({
      name: `${product} vs. ${rival}`.trim(), mentions,
      negative: { filters: { winner: rival, loser: product }, count: losses, themes: lossThemes },
      positive: { filters: { winner: product, loser: rival }, count: wins, themes: winThemes },
      decided: wins + losses,
    }));
    drawChart("competitors", [["negative", "Losses"], ["positive", "Wins"]].map(([kind, name]) => ({
      type: "bar", orientation: "h", name, marker: { color: COLORS[kind] }, y: [...rivals.keys()],
      x: rivals.map((rival) => rival[kind].count), customdata: rivals.map((rival) => rival[kind]),
      text: rivals.map((rival) => (rival[kind].count ? formatNumber(rival[kind].count) : "")), textangle: 0, textposition: "inside",
      hovertext: rivals.map((rival) => `${escapeMarkup(rival.name)}<br>${name}: ${formatShare(rival[kind].count, rival.decided)}`),
    })), {
      height: 70 + 26 * rivals.length, barmode: "stack", showlegend: true,
      legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal" }, xaxis: { visible: false },
      yaxis: buildLabelAxis(rivals.map(({ name }) => formatLabel(name, getChartWidth() < 500 ? 34 : 60))),
    });
    query("#competitors table").hidden = !rivals.length;
    query("#competitors tbody").replaceChildren(...rivals.map((rival) => {
      const cells = ["negative", "positive"].map((kind) => {
        const { filters: sides, count, themes } = rival[kind];
        const button = createElement("button", `count ${kind}`, createElement("b", "", formatNumber(count)));
        Object.assign(button.dataset, { count, query: JSON.stringify(sides) });
        return createElement("td", "", button, createElement("span", "note", themes ?? ""));
      });
      return createElement("tr", "", createElement("td", "", rival.name), createElement("td", "", formatNumber(rival.mentions)), ...cells);
    }));
  }

  function drawCharts() {
    const filters = readFilters();
    for (const draw of [drawDrivers, drawTrends, drawGrid, drawCompetitors, drawRanking]) draw(filters);
  }

  function applyFilters({ target } = {}) {
    const filters = readFilters();
    for (const overview of document.querySelectorAll(".overview")) overview.hidden = Number(overview.dataset.product) !== filters.product;
    listQuotes(query("#quotes"), filters);
    query("#quotes").classList.toggle("filtered", filters.theme !== undefined || filters.words.length > 0);
    if (target !== form.elements.search) drawCharts();
    else if (getComputedStyle(form).position === "sticky") query("#quotes").scrollIntoView();
  }

  form.elements.product.append(...data.products.map(({ total }, id) => new Option(`${getProductName(id)} (${formatNumber(total)})`, id)));
  const themeIds = new Set(data.products.flatMap(({ themes }) => themes.map(({ id }) => id)));
  form.elements.theme.append(...[...themeIds].map((id) => new Option(getThemeName(id), id)).sort((a, b) => a.text.localeCompare(b.text)));
  form.hidden = false;
  form.addEventListener("input", applyFilters);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    query("#quotes").scrollIntoView();
  });
  document.addEventListener("click", ({ target }) => {
    const button = target.closest(".count");
    if (button) openQuotes(JSON.parse(button.dataset.query), Number(button.dataset.count));
  });
  query(".close").addEventListener("click", () => dialog.close());
  let drawnWidth = getChartWidth();
  addEventListener("resize", () => {
    if (drawnWidth !== (drawnWidth = getChartWidth())) drawCharts();
  });
  for (const type of ["beforeprint", "afterprint"]) {
    addEventListener(type, () => {
      isPrinting = type === "beforeprint";
      drawCharts();
    });
  }
  applyFilters();
})();
