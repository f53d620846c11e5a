// Draws the figures that report/plots.py describes, with Bokeh.
const { figures, hovers } = JSON.parse(document.getElementById("data").textContent);
const GRID = "rgba(128, 128, 128, 0.25)";
const ink = getComputedStyle(document.body).color;
const number = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 4 });

async function loadBokeh() {
  const bytes = Uint8Array.from(atob(document.getElementById("bokeh").text), (c) => c.charCodeAt(0));
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const script = document.createElement("script");
  script.text = await new Response(unpacked).text();
  document.head.append(script);
}

function range(axis, values) {
  if (axis.range) return new Bokeh.Range1d({ start: axis.range[0], end: axis.range[1] });
  const all = axis.guide == null ? values : [...values, axis.guide];
  if (axis.is_log || !all.length) return new Bokeh.DataRange1d();
  const low = all.reduce((a, b) => Math.min(a, b), axis.from_zero ? 0 : Infinity);
  const high = all.reduce((a, b) => Math.max(a, b));
  const margin = 0.08 * (high - low || 1);
  return new Bokeh.Range1d({ start: low - margin / 3, end: high + 1.5 * margin });
}

function styleAxis(drawn, axis) {
  drawn.axis_label = axis.title || null;
  drawn.axis_label_text_font_style = "normal";
  drawn.axis_label_text_color = drawn.major_label_text_color = ink;
  drawn.axis_line_color = drawn.major_tick_line_color = GRID;
  drawn.minor_tick_line_color = null;
  drawn.formatter = new Bokeh.NumeralTickFormatter({ format: "0,0.[000]" });
  if (!axis.ticks) return;
  drawn.ticker = new Bokeh.FixedTicker({ ticks: axis.ticks.map(([place]) => place) });
  // Bokeh would read a plain string as a formula, if it looked like one.
  const labels = axis.ticks.map(([place, text]) => [place, new Bokeh.PlainText({ text })]);
  drawn.major_label_overrides = new Map(labels);
}

// Returns the renderers of the series. The first is the one that shows a text under the pointer.
function drawSeries(plot, { x, y, trials, about, marker, line, end, is_stepped }) {
  const hover = x.map((at, n) => (trials ? hovers[trials[n]] : `${about}: ${number(y[n])} at ${number(at)}`));
  const columns = { x: { field: "x" }, y: { field: "y" }, source: new Bokeh.ColumnDataSource({ data: { x, y, hover } }) };
  return [
    marker && plot.scatter({ ...columns, ...marker }),
    line && (is_stepped ? plot.step({ ...columns, ...line, mode: "before" }) : plot.line({ ...columns, ...line })),
    end && plot.scatter({ x: x.slice(-1), y: y.slice(-1), ...end }),
  ].filter(Boolean);
}

function drawFigure(figure, xRange) {
  const { series } = figure;
  const plot = Bokeh.Plotting.figure({
    height: figure.height,
    sizing_mode: "stretch_width",
    tools: figure.is_small ? "" : "box_zoom,pan,reset,save",
    toolbar_location: figure.is_small ? null : "right",
    x_range: xRange,
    y_range: range(figure.y, series.flatMap((own) => own.y)),
    y_axis_type: figure.y.is_log ? "log" : "linear",
    min_border_left: figure.is_small ? 0 : 70,
    background_fill_color: null,
    border_fill_color: null,
    outline_line_color: null,
  });
  plot.toolbar.logo = null;
  plot.toolbar.autohide = true;
  styleAxis(plot.xaxes[0], figure.x);
  styleAxis(plot.yaxes[0], figure.y);
  plot.xgrid.grid_line_color = figure.x.ticks ? null : GRID;
  plot.ygrid.grid_line_color = GRID;
  for (const [dimension, { guide }] of Object.entries({ height: figure.x, width: figure.y })) {
    if (guide == null) continue;
    plot.add_layout(new Bokeh.Span({ location: guide, dimension, line_color: "#94a3b8", line_dash: "dashed" }));
  }

  const named = new Map();
  const hovered = [];
  let labels = 0;
  for (const own of series) {
    const renderers = drawSeries(plot, own);
    if (own.trials || own.about) hovered.push(renderers[0]);
    if (own.name) named.set(own.name, [...(named.get(own.name) ?? []), ...renderers]);
    if (!own.label) continue;
    const isRight = own.x[0] > 0.8 * xRange.end;
    const place = { x: own.x[0], y: own.y[0], y_offset: [12, -26, 28, -42][labels++ % 4] };
    const font = { text_color: own.marker.color, text_font_size: "13px", text_align: isRight ? "right" : "center" };
    plot.add_layout(new Bokeh.Label({ text: own.label, ...place, ...font }));
  }
  const tooltips = '<div class="hover" style="white-space: pre-line; color: #0f172a">@hover</div>';
  plot.add_tools(new Bokeh.HoverTool({ renderers: hovered, tooltips, visible: false, line_policy: "nearest" }));
  if (named.size) {
    const items = [...named].map(([label, renderers]) => new Bokeh.LegendItem({ label: { value: label }, renderers }));
    const look = { label_text_color: ink, background_fill_color: null, border_line_color: null, margin: 0, padding: 2, spacing: 12 };
    plot.add_layout(new Bokeh.Legend({ items, orientation: "horizontal", location: "left", click_policy: "hide", ...look }), "above");
  }
  return plot;
}

loadBokeh().then(() => {
  for (const [id, figure] of Object.entries(figures)) {
    const element = document.getElementById(id);
    if (!element) continue;
    const panels = [figure].flat();
    const titles = [...panels.map((panel) => panel.y.title), panels.at(-1).x.title];
    element.setAttribute("role", "img");
    element.setAttribute("aria-label", `A plot: ${titles.filter(Boolean).join(", ")}`);
    const xRange = range(panels[0].x, panels.flatMap((panel) => panel.series.flatMap((own) => own.x)));
    const children = panels.map((panel) => drawFigure(panel, xRange));
    Bokeh.Plotting.show(new Bokeh.Column({ children, sizing_mode: "stretch_width" }), element);
  }
});
